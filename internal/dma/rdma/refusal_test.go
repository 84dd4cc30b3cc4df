package rdma

import (
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
)

func TestRefusalsAreBounded(t *testing.T) {
	f, err := newRefusals(), fault.New(fault.Unshared, "refused")
	for slot := range uint32(5 * maxRefusals) {
		r := memoryRange{handle: region.Handle{Slot: slot, Generation: 1}, end: 1}
		f.failed(err, r, r.allocation())
		if f.current(r) == nil || len(f.byRange) > maxRefusals+1 {
			t.Fatalf("after %d failures the latest is refused with %v, and %d are kept", slot+1, f.current(r), len(f.byRange))
		}
	}
}
