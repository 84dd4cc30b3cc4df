package runtime

import (
	"unsafe"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/region"
)

// Each handle of package dma is a struct whose only field is what the engine works on. That field is unexported, to keep
// it from applications, so these functions reach it by converting a pointer.

func openRegion(r *dma.Region) *region.Region { return (*region.Region)(unsafe.Pointer(r)) }

func openRegions(handles []dma.Region) []region.Region {
	return unsafe.Slice(openRegion(unsafe.SliceData(handles)), len(handles))
}

func openMemory(m dma.Memory) region.Place { return *(*region.Place)(unsafe.Pointer(&m)) }

func openPath(p *dma.Path) *region.Path { return (*region.Path)(unsafe.Pointer(p)) }

func hideRegion(r region.Region, err error) (dma.Region, error) {
	return *(*dma.Region)(unsafe.Pointer(&r)), err
}

func hideMemory(p region.Place) dma.Memory { return *(*dma.Memory)(unsafe.Pointer(&p)) }
