package sizeof

// The rules say where a walk must not go.
//
// A shared type belongs to the process, wherever it occurs. A service is an object below the top of
// a value that holds a channel, a connection or a file: goroutines that the walk knows nothing of
// may own its fields. The places where a type can hold one are its markers. They are checked in each
// object, since a nil channel marks nothing, and an io.Writer may be a file or a buffer.

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"
)

// sharedTypes are those of the standard library and protobuf that describe or serve the whole
// process. A key is a package path, for all of its types, or a path and a name.
var sharedTypes = map[string]bool{
	"context":            true,
	"database/sql.Conn":  true,
	"database/sql.DB":    true,
	"database/sql.Stmt":  true,
	"database/sql.Tx":    true,
	"embed.FS":           true,
	"internal/abi":       true,
	"log.Logger":         true,
	"log/slog.Logger":    true,
	"net.netFD":          true,
	"net/http.Client":    true,
	"net/http.Transport": true,
	"os.File":            true,
	"reflect.rtype":      true,

	"google.golang.org/protobuf/internal/filedesc":           true,
	"google.golang.org/protobuf/internal/impl.ExtensionInfo": true,
	"google.golang.org/protobuf/internal/impl.MessageInfo":   true,
}

// baseName returns t's name without type arguments.
func baseName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.Name(), "[")
	return name
}

func qualifiedName(t reflect.Type) string { return t.PkgPath() + "." + baseName(t) }

func (c *planner) isShared(t reflect.Type) bool {
	return sharedTypes[t.PkgPath()] || sharedTypes[qualifiedName(t)] || isCache(t) || slices.ContainsFunc(c.shared, func(shared reflect.Type) bool {
		if shared.Kind() == reflect.Interface {
			return t.Implements(shared) || reflect.PointerTo(t).Implements(shared)
		}
		return t == shared || shared.Kind() == reflect.Pointer && t == shared.Elem()
	})
}

// isCache reports whether t is a Meter or a struct with one. A walk that took a Meter's locks would wait for itself.
func isCache(t reflect.Type) bool {
	return t == reflect.TypeFor[Meter]() || anyField(t, func(f reflect.StructField) bool {
		return f.Type == reflect.TypeFor[*Meter]() || isCache(f.Type)
	})
}

// implements reports whether t or *t has the methods of I.
func implements[I any](t reflect.Type) bool {
	methods := reflect.TypeFor[I]()
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}

// embeds reports whether t is a struct with an embedded field that has the methods of I.
func embeds[I any](t reflect.Type) bool {
	return anyField(t, func(f reflect.StructField) bool { return f.Anonymous && implements[I](f.Type) })
}

// isConnection reports whether t is a connection, a listener or a file of the system.
func isConnection(t reflect.Type) bool {
	type stream interface {
		Close() error
		SetReadDeadline(time.Time) error
	}
	return implements[stream](t) || implements[syscall.Conn](t)
}

// An activity is what an object's markers say of it.
type activity uint8

const (
	passive activity = iota
	// signalling is an object whose only markers are channels of empty structs or functions that cancel. It may be
	// a worker with a way to stop it, or a result with a channel that says that it is ready.
	signalling
	serving
)

type marker struct {
	offset  uintptr
	means   activity // if the word there is not nil; passive if that depends on an interface's dynamic type
	dynamic stepKind
}

// cancels reports whether t is a function that cancels a context, which stands in for a channel that stops a worker.
func cancels(t reflect.Type) bool {
	return t == reflect.TypeFor[context.CancelFunc]() || t == reflect.TypeFor[context.CancelCauseFunc]()
}

// mayBeWorkingPart reports whether f points to a struct that can be signalled or cancelled, or is an interface that
// may hide one. That tells a client or a stream from a session that only keeps a function that cancels.
func mayBeWorkingPart(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Interface {
		return t.NumMethod() > 0 && t != reflect.TypeFor[context.Context]() && t != reflect.TypeFor[error]()
	}
	return t.Kind() == reflect.Pointer && anyField(t.Elem(), func(f reflect.StructField) bool { return isSignal(f.Type) || cancels(f.Type) })
}

func isSignal(t reflect.Type) bool { return t.Kind() == reflect.Chan && t.Elem().Size() == 0 }

// markers returns the markers of t. Only an object with a lock is taken for a pool of services, or for the owner of a context.
func (c *planner) markers(t reflect.Type, locked bool) []marker {
	switch kind := t.Kind(); {
	case isSignal(t):
		return []marker{{means: signalling}}
	case kind == reflect.Chan, (kind == reflect.Pointer || kind == reflect.Interface) && isConnection(t):
		return []marker{{means: serving}}
	case kind == reflect.Interface:
		return []marker{{dynamic: interfaceKind(t)}}
	case kind == reflect.Struct && !c.isOpaque(t):
		return flatten(t, func(f reflect.StructField) []marker {
			if isPool(f.Type, locked) {
				return []marker{{means: serving}}
			}
			if locked && cancels(f.Type) && anyField(t, mayBeWorkingPart) {
				return []marker{{means: signalling}}
			}
			return c.markers(f.Type, locked)
		}, func(m *marker) *uintptr { return &m.offset })
	}
	return nil
}

// isPool reports whether t is a slice or map of channels or connections or, if ofHolders, of structs with one.
func isPool(t reflect.Type, ofHolders bool) bool {
	communicates := func(t reflect.Type) bool { return t.Kind() == reflect.Chan || isConnection(t) }
	isMember := func(t reflect.Type) bool {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		return communicates(t) || ofHolders && anyField(t, func(f reflect.StructField) bool {
			return communicates(f.Type) && (f.Type.Kind() != reflect.Chan || f.Type.Elem().Size() > 0)
		})
	}
	return t.Kind() == reflect.Slice && isMember(t.Elem()) || t.Kind() == reflect.Map && (isMember(t.Key()) || isMember(t.Elem()))
}

// mayServe reports whether activityOf can be other than passive.
func (p *plan) mayServe() bool { return p.isConnection || len(p.markers) > 0 }

// activityOf only peeks at the object at a.
func (c *planner) activityOf(p *plan, a address) (found activity) {
	if p.isConnection && !p.isAsked() {
		return serving
	}
	for _, m := range p.markers {
		switch field := a.plus(m.offset); {
		case field.peekWord() == 0:
		case m.means != passive:
			found = max(found, m.means)
		default:
			if v := field.peekType(m.dynamic); v != nil && c.planOf(v).isConnection {
				return serving
			}
		}
	}
	return found
}
