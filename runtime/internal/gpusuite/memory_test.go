//go:build cgo

package gpusuite

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

func TestDiscovery(t *testing.T) {
	job{ranks: 1}.run(t, func(r *rank) {
		uuid, pci := regexp.MustCompile(`^GPU-[0-9a-f-]{36}$`), regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d$`)
		for _, info := range testenv.Must(r.GPUs()) {
			if !uuid.MatchString(info.UUID) || !pci.MatchString(info.PCI) || info.Name == "" || info.MemoryBytes < 1<<30 || info.Unwatched != "" {
				t.Errorf("%+v", info)
			}
		}
	})
}

func (r *rank) copyByIPC(dst, src dma.Region) {
	r.t.Helper()
	var path dma.Path
	r.wait(r.Copy(bg, dst, src, runtime.RecordPath(&path)))
	if path.String() != "gpu-ipc" {
		r.t.Errorf("the copy took %v", path)
	}
}

// The driver reuses freed addresses, so each round tests that no mapping is stale.
func TestFourRegionsOfOneAllocationByIPC(t *testing.T) {
	job{ranks: 2}.run(t, func(r *rank) {
		const size = 100_003
		for round := range 3 {
			// The driver may put small allocations side by side in one that it shares.
			before, base := r.alloc(512), r.alloc(4*size)
			var own []dma.Region
			for i := range 4 {
				own = append(own, testenv.Must(runtime.AttachGPU[byte](r.Runtime, r.gpu, base+gpu.Pointer(i*size), size)))
				if r.Rank() == 0 {
					store(r, own[i], testenv.Noise(4*round+i, size))
				}
			}
			of := all(r, own)
			if r.Rank() == 1 {
				for i := range 4 {
					r.copyByIPC(own[3-i], of[0][i])
				}
				for i := range 4 {
					want(r, own[3-i], testenv.Noise(4*round+i, size))
				}
			}
			r.barrier()
			for _, region := range own {
				r.check(r.Detach(bg, region))
			}
			r.free(base)
			r.free(before)
		}
	})
}

func TestSharedRegionsComeAndGo(t *testing.T) {
	job{ranks: 2}.run(t, func(r *rank) {
		other := 1 - r.Rank()
		for round, size := range []int{1, 7200, 3 << 20, 7200, 3 << 20, 3 << 20, 1} {
			src, dst := r.onGPU(size), r.onGPU(size)
			want(r, dst, repeated(0, size))
			r.copyByIPC(dst, all(r, store(r, src, testenv.Noise(2*round+r.Rank(), size)))[other])
			want(r, dst, testenv.Noise(2*round+other, size))
			r.barrier()
			r.check(errors.Join(r.Free(src), r.Free(dst)))
		}
	})
}

func TestOffsetsAndPitchesBeyond4GiB(t *testing.T) {
	job{ranks: 1}.run(t, func(r *rank) {
		const row = 1<<32 + 8
		huge := testenv.Must(runtime.Alloc[byte](r.Runtime, r.gpu, 2, row))
		ends := store(r, testenv.Must(huge.Sub([]int{0, row - 100}, []int{2, row})), testenv.Noise(1, 200))
		packed := testenv.Must(runtime.Alloc[byte](r.Runtime, r.gpu, 2, 100))
		r.wait(r.Copy(bg, packed, ends))
		want(r, packed, testenv.Noise(1, 200))
		want(r, testenv.Must(huge.Sub([]int{0, 0}, []int{2, 100})), repeated(0, 200))
	})
}

func TestOutOfMemoryIsAnOrdinaryError(t *testing.T) {
	job{ranks: 1}.run(t, func(r *rank) {
		_, err := runtime.Alloc[byte](r.Runtime, r.gpu, 1<<40)
		if !errors.Is(err, runtime.ErrOutOfMemory) || !strings.Contains(err.Error(), "asked for 1099511627776 bytes with") {
			t.Errorf("got %v", err)
		}
		want(r, store(r, r.onGPU(100), testenv.Noise(1, 100)), testenv.Noise(1, 100))
	})
}

func TestBadPointersAreRefused(t *testing.T) {
	job{ranks: 1}.run(t, func(r *rank) {
		pinned := testenv.Must(runtime.Slice[byte](r.Runtime, testenv.Must(runtime.AllocPinned[byte](r.Runtime, r.gpu, 4096))))
		for reason, pointer := range map[string]gpu.Pointer{
			"knows no allocation":  gpu.HostPointer(make([]byte, 1<<20)),
			"is host memory":       gpu.HostPointer(pinned),
			"its allocation has":   r.alloc(4<<20) + 4<<20 - 1000,
			"Sluice has allocated": r.pointer(r.onGPU(4096)),
		} {
			if _, err := runtime.AttachGPU[byte](r.Runtime, r.gpu, pointer, 4096); !errors.Is(err, runtime.ErrInvalid) || !strings.Contains(err.Error(), reason) {
				t.Errorf("got %v, want %q", err, reason)
			}
		}
	})
}
