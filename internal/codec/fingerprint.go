package codec

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// fingerprint hashes prefix and p's description.
func (p *plan) fingerprint(prefix string) uint64 {
	return xxhash.Sum64(p.describe([]byte(prefix), map[reflect.Type]int{}))
}

// describe appends the text that is fingerprinted. Seen numbers the defined types so far.
func (p *plan) describe(dst []byte, seen map[reflect.Type]int) []byte {
	if p.typ.PkgPath() != "" {
		if number, ok := seen[p.typ]; ok {
			return fmt.Appendf(dst, "#%d", number)
		}
		seen[p.typ] = len(seen)
		dst = append(dst, baseName(p.typ)+"="...)
	}
	dst = append(dst, p.form...)
	for _, part := range p.parts {
		dst = append(part.describe(append(dst, "("+part.name+":"...), seen), ')')
	}
	return dst
}

// baseName leaves out type arguments, whose spelling includes package paths and is up to the compiler.
func baseName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.Name(), "[")
	return name
}
