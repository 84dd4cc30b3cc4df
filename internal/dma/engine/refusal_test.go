package engine

import (
	"testing"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
)

func TestRefusalsAreBounded(t *testing.T) {
	f, err := refusals{}, fault.New(fault.Unshared, "refused")
	for slot := range uint32(5 * maxRefusals) {
		r := memoryRange{handle: region.Handle{Slot: slot, Generation: 1}, end: 1}
		f.failed(err, r, r.allocation())
		if f.standing(r) == nil || len(f) > maxRefusals+1 {
			t.Fatalf("after %d failures the latest is refused with %v, and %d are kept", slot+1, f.standing(r), len(f))
		}
	}
}
