package codec

import (
	"bytes"
	"encoding"
	"net/url"
	"reflect"

	"github.com/ember/ember/internal/wire"
)

// The types of math/big have only gob's pair of methods.
type (
	gobEncoder interface{ GobEncode() ([]byte, error) }
	gobDecoder interface{ GobDecode([]byte) error }
)

// fillMarshaler reports whether p's type encodes itself, and if so leaves the work to it.
func (p *plan) fillMarshaler() bool {
	if p.typ == reflect.TypeFor[url.URL]() {
		return false // its methods print and parse it, which changes some URLs and fails for others
	}
	return fillMethods(p, "binary", encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary) ||
		fillMethods(p, "gob", gobEncoder.GobEncode, gobDecoder.GobDecode)
}

func fillMethods[M, U any](p *plan, form string, marshal func(M) ([]byte, error), unmarshal func(U, []byte) error) bool {
	if !ownsMethods[M](p.typ) || !ownsMethods[U](p.typ) {
		return false
	}
	p.form, p.least = form, 1
	p.encode = func(e *encoder, v reflect.Value) {
		data, err := marshal(v.Addr().Interface().(M))
		if err != nil {
			e.fail(err)
		}
		e.buf = wire.AppendBytes(e.buf, data)
	}
	p.decode = func(d *decoder, v reflect.Value) {
		data := bytes.Clone(d.Bytes()) // a method that keeps its argument must not get a shared buffer
		if d.Err() != nil {
			return
		}
		if err := unmarshal(v.Addr().Interface().(U), data); err != nil {
			d.Fail(err)
		}
	}
	return true
}
