package device_test

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestAllocIsZeroed(t *testing.T) {
	r := newFixture(t)
	for _, size := range []int{1, 7200, 1<<20 + 3} {
		got := pattern(r.host(size))
		testenv.Check(t, <-r.submit(download(got, r.alloc(int64(size)))))
		if !bytes.Equal(got, make([]byte, size)) {
			t.Errorf("a new allocation of %d bytes is not all zeros", size)
		}
	}
}

func TestOffsetsBeyond4GiB(t *testing.T) {
	r := newFixture(t)
	p := r.alloc(5 << 30)
	src, high, low := pattern(r.host(64)), r.host(64), r.host(64)
	testenv.Check(t, <-r.submit(upload(p+1<<32, src), download(high, p+1<<32), download(low, p)))
	if !bytes.Equal(high, src) || low[0] != 0 {
		t.Errorf("read %x at 4 GiB and %x at 0", high, low)
	}
}

func TestAllocErrors(t *testing.T) {
	r := newFixture(t)
	for _, size := range []int64{0, -1} {
		_, err := r.Alloc(size)
		testenv.WantError(t, err, "must be positive")
	}

	r.alloc(gpuBytes - 1<<20)
	_, err := r.Alloc(1<<20 + 1)
	if !errors.Is(err, device.ErrOutOfMemory) {
		t.Errorf("got error %v, want ErrOutOfMemory", err)
	}
	testenv.WantError(t, err, fmt.Sprintf("asked for %d bytes with %d of %d free", 1<<20+1, 1<<20, gpuBytes))

	r.control.FailCall("cuMemsetD8Async", 999, 0)
	_, err = r.Alloc(1 << 20)
	testenv.WantError(t, err, "cuMemset")
	r.alloc(1 << 20) // Neither failure kept any memory.
}

func TestAllocWaitsForPendingFrees(t *testing.T) {
	r := newFixture(t)
	for range 20 {
		for _, size := range []int64{64, gpuBytes} {
			b, err := r.Alloc(size)
			testenv.Check(t, err)
			r.Free(b, nil)
		}
	}
}

func TestSmallBlocksShareAllocationsWithoutOverlap(t *testing.T) {
	r := newFixture(t)
	blocks := map[gpu.Pointer]device.Block{}
	for range 1000 {
		b, err := r.Alloc(7200)
		testenv.Check(t, err)
		if _, taken := blocks[b.Pointer&^8191]; taken {
			t.Fatalf("%#x was given out twice", b.Pointer)
		}
		blocks[b.Pointer&^8191] = b
	}
	if made := r.control.Counts().DriverAllocations; made != 4 {
		t.Errorf("1000 blocks took %d of the driver's allocations", made)
	}
	var freed sync.WaitGroup
	for _, b := range blocks {
		freed.Add(1)
		r.Free(b, freed.Done)
	}
	freed.Wait()
	if r.control.Counts().Allocations != 1 {
		t.Errorf("%d allocations are kept for no block", r.control.Counts().Allocations)
	}
}

func TestPin(t *testing.T) {
	r := newFixture(t)
	pinned, pageable := r.host(8192), r.host(8192)
	testenv.Check(t, r.PageLock(nil))
	testenv.Check(t, r.PageLock(pinned))
	testenv.WantError(t, r.open(1).PageLock(pinned), "cuMemHostRegister: CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED (712)")

	p := r.alloc(8192)
	testenv.Check(t, <-r.submit(upload(p, pinned), download(pinned[100:], p), download(pageable, p)))
	if c := r.control.Counts(); c.Pins != 1 || c.Copies != 3 || c.UnpinnedCopies != 1 {
		t.Errorf("got %+v, want 1 pin and 3 copies, 1 of them unpinned", c)
	}
}
