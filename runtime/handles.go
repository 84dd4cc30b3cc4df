package runtime

import (
	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/region"
)

// The handles of package dma are opaque wrappers of the engine's types. The open functions unwrap a handle, which costs
// nothing for a pointer, and the hide functions wrap one.

func openRegion(r *dma.Region) *region.Region { return (*region.Opaque[region.Region])(r).Value() }

func openRegions(handles []dma.Region) []region.Region {
	regions := make([]region.Region, len(handles))
	for i := range handles {
		regions[i] = *openRegion(&handles[i])
	}
	return regions
}

func openMemory(m dma.Memory) region.Place { return *(*region.Opaque[region.Place])(&m).Value() }

func openPath(p *dma.Path) *region.Path { return (*region.Opaque[region.Path])(p).Value() }

func hideRegion(r region.Region, err error) (dma.Region, error) {
	return dma.Region(region.Hide(r)), err
}

func hideMemory(p region.Place) dma.Memory { return dma.Memory(region.Hide(p)) }
