package runtime

import (
	"reflect"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/region"
)

// The conversions in handles.go are safe only while this holds.
func TestEachHandleHasOnlyTheFieldThatItIsConvertedTo(t *testing.T) {
	for handle, want := range map[reflect.Type]reflect.Type{
		reflect.TypeFor[dma.Region](): reflect.TypeFor[region.Region](),
		reflect.TypeFor[dma.Memory](): reflect.TypeFor[region.Place](),
		reflect.TypeFor[dma.Path]():   reflect.TypeFor[region.Path](),
	} {
		if handle.NumField() != 1 || handle.Field(0).Type != want {
			t.Errorf("%v must have exactly one field, of type %v", handle, want)
		}
	}
}
