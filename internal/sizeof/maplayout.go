package sizeof

// A Go map is a header and either one group of eight slots or a directory of tables, each an array
// of groups. A group starts with a control byte for each slot, whose high bit is set if it is free.
//
// No offset is written down here. They are taken from the runtime's own types, which reflection
// reaches through a MapIter, and at start-up they must predict the contents of some maps. If they
// do not, maps are iterated by reflection and their tables are estimated from their lengths.

import (
	"math/bits"
	"reflect"
)

const (
	groupSlots    = 8
	groupControl  = 8 // bytes
	freeSlotBits  = 0x8080808080808080
	maxInlineSize = 128 // a larger key or element is allocated by itself
)

// mapOffsets are the sizes of the runtime's structures, and where their fields are.
type mapOffsets struct {
	headerSize, tableSize    uintptr
	directory, directoryLen  uintptr // in a header; a length of 0 means a single group
	index, groups, lastGroup uintptr // in a table; index is its first place in the directory
	groupType                uintptr // in a map type's descriptor
}

var (
	runtimeMap, runtimeMapFound = findMapOffsets()
	mapsAreReadable             = runtimeMapFound && predicts(1) && predicts(20) && predicts(2000)
)

func findMapOffsets() (offsets mapOffsets, found bool) {
	found = true
	// field returns the last of a path of fields, which must be of the given kind.
	field := func(t reflect.Type, kind reflect.Kind, path ...string) (last reflect.Type, offset uintptr) {
		for _, name := range path {
			if found = found && t.Kind() == reflect.Struct; found {
				var f reflect.StructField
				f, found = t.FieldByName(name)
				t, offset = f.Type, offset+f.Offset
			}
		}
		found = found && t.Kind() == kind
		return t, offset
	}
	iterator := reflect.TypeFor[reflect.MapIter]()
	header, _ := field(iterator, reflect.Pointer, "hiter", "m")
	table, _ := field(iterator, reflect.Pointer, "hiter", "tab")
	descriptor, _ := field(iterator, reflect.Pointer, "hiter", "typ")
	if !found {
		return mapOffsets{headerSize: 48, tableSize: 32}, false
	}
	offsets.headerSize, offsets.tableSize = header.Elem().Size(), table.Elem().Size()
	_, offsets.groupType = field(descriptor.Elem(), reflect.Pointer, "Group")
	_, offsets.directory = field(header.Elem(), reflect.UnsafePointer, "dirPtr")
	_, offsets.directoryLen = field(header.Elem(), reflect.Int, "dirLen")
	_, offsets.index = field(table.Elem(), reflect.Int, "index")
	_, offsets.groups = field(table.Elem(), reflect.UnsafePointer, "groups", "data")
	_, offsets.lastGroup = field(table.Elem(), reflect.Uint64, "groups", "lengthMask")
	return offsets, found
}

// A groupLayout says where the keys and elements of one type of map are in a group.
type groupLayout struct {
	size        uintptr
	hasPointers bool
	key, elem   column
	known       bool // otherwise the size is a guess, and the columns are not to be used
}

// A column is the keys or the elements of a group.
type column struct {
	offset, stride uintptr
	indirect       bool // the slot has a pointer to it
}

func (c *column) at(group address, slot uintptr) address {
	a := group.plus(c.offset + slot*c.stride)
	if c.indirect {
		return a.pointer()
	}
	return a
}

// inSlot returns what a slot has for a key or element of type t.
func inSlot(t reflect.Type) reflect.Type {
	if t.Size() > maxInlineSize {
		return reflect.PointerTo(t)
	}
	return t
}

// groupLayoutOf knows a group as an array of slots, and as an array of keys and one of elements.
func groupLayoutOf(t reflect.Type) groupLayout {
	key, elem := inSlot(t.Key()), inSlot(t.Elem())
	g := groupLayout{
		size: groupControl + groupSlots*(key.Size()+elem.Size()), hasPointers: HasPointers(key) || HasPointers(elem),
		key: column{indirect: key != t.Key()}, elem: column{indirect: elem != t.Elem()},
	}
	if !runtimeMapFound {
		return g
	}
	group := typeAt(descriptorOf(t).plus(runtimeMap.groupType).pointer())
	if group == nil || group.Kind() != reflect.Struct || group.NumField() < 2 {
		return g
	}
	first, last := group.Field(1), group.Field(group.NumField()-1)
	if first.Type.Kind() != reflect.Array || last.Type.Kind() != reflect.Array || first.Type.Len() != groupSlots {
		return g
	}
	g.size = group.Size()
	g.key.offset, g.key.stride = first.Offset, first.Type.Elem().Size()
	g.elem.offset, g.elem.stride = last.Offset, last.Type.Elem().Size()
	foundKey, foundElem := first.Type.Elem(), last.Type.Elem()
	if slot := foundKey; group.NumField() == 2 && slot.Kind() == reflect.Struct && slot.NumField() == 2 {
		foundKey, foundElem = slot.Field(0).Type, slot.Field(1).Type
		g.elem.offset += slot.Field(1).Offset
	}
	g.known = foundKey.Size() == key.Size() && foundElem.Size() == elem.Size()
	return g
}

// tableCount returns the length of the directory of the map at m, or 0 if it has just one group or none.
func tableCount(m address) uintptr { return m.plus(runtimeMap.directoryLen).word() }

// groupsOf returns the groups of the i'th table of the map at m, or none if an earlier place in the
// directory has the same table. A map without a directory has its one group as table 0.
func groupsOf(m address, i uintptr) (first address, count uintptr) {
	directory := m.plus(runtimeMap.directory).pointer()
	if tableCount(m) == 0 {
		return directory, min(directory.number(), 1)
	}
	table := directory.plus(i * wordSize).pointer()
	if table.plus(runtimeMap.index).word() != i {
		return address{}, 0
	}
	return table.plus(runtimeMap.groups).pointer(), uintptr(*as[uint64](table.plus(runtimeMap.lastGroup))) + 1
}

// usedSlots has a bit for each slot of a group that holds an entry.
type usedSlots uint64

func usedSlotsOf(group address) usedSlots { return usedSlots(^*as[uint64](group) & freeSlotBits) }

func (u usedSlots) first() uintptr { return uintptr(bits.TrailingZeros64(uint64(u)) / 8) }

// predicts reports whether the offsets find just the entries of a map of about n.
func predicts(n int) bool {
	probe := map[int32]int64{}
	for i := range n + 1 {
		probe[int32(i)] = int64(-i)
	}
	delete(probe, 0)
	g, m, found := groupLayoutOf(reflect.TypeOf(probe)), headerOf(probe).data, 0
	if !g.known || tableCount(m) > uintptr(n) {
		return false
	}
	for i := range max(tableCount(m), 1) {
		groups, count := groupsOf(m, i)
		if count > uintptr(n) {
			return false
		}
		for j := range count {
			group := groups.plus(j * g.size)
			for used := usedSlotsOf(group); used != 0; used &= used - 1 {
				key, elem := *as[int32](g.key.at(group, used.first())), *as[int64](g.elem.at(group, used.first()))
				if found++; key == 0 || elem != int64(-key) {
					return false
				}
			}
		}
	}
	return found == n
}
