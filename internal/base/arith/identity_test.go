package arith

import (
	"bytes"
	"testing"
)

func TestIdentityChangesNothing(t *testing.T) {
	for k := range Kernel(255) {
		if !k.Valid() {
			continue
		}
		size := k.ElementBytes()
		// As numbers of any type, these are zero, and large and small ones of both signs.
		for _, fill := range []byte{0x00, 0x01, 0x7e, 0x81, 0xfe} {
			want := bytes.Repeat([]byte{fill}, size)
			got := bytes.Clone(want)
			k.Apply(got, k.Identity())
			if len(k.Identity()) != size || !bytes.Equal(got, want) {
				t.Errorf("%v of %x and %x is %x", k, want, k.Identity(), got)
			}
		}
	}
}
