//go:build cgo

package gpusuite

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

const (
	size    = 1 << 20
	briefly = 50 * time.Millisecond
)

func TestACopyWaitsForTheApplicationsStream(t *testing.T) {
	job{ranks: 4, nodes: 2}.run(t, func(r *rank) {
		if dsts := all(r, r.onGPU(size)); r.Rank() == 0 {
			src, stream := r.onGPU(size), r.newStream()
			finish := r.occupy(stream)
			r.memset(stream, r.pointer(src), 7, size)
			written := r.RecordStream(bg, r.gpu, stream)
			var copies []runtime.Event
			for _, dst := range dsts {
				copies = append(copies, r.Copy(bg, dst, src, runtime.After(written)))
			}
			r.wantPending(copies[0], briefly, "a copy ran before the kernel had ended")
			finish()
			r.wait(copies...)
			for _, dst := range dsts {
				want(r, dst, repeated(7, size))
			}
		}
		r.barrier()
	})
}

func TestStreamsWaitForCopiesWhenKernelsLoadLazily(t *testing.T)  { holdStreams(t, "LAZY", 0) }
func TestStreamsWaitForCopiesWhenKernelsLoadEagerly(t *testing.T) { holdStreams(t, "EAGER", 2) }

// holdStreams holds more streams than a GPU has hardware queues, and meanwhile launches a kernel for the first time.
// Neither may block the copies that the streams are waiting for. The first atOnce calls of HoldStream must return at
// once.
func holdStreams(t *testing.T, loading string, atOnce int) {
	t.Helper()
	job{ranks: 4, nodes: 2, env: []string{"CUDA_MODULE_LOADING=" + loading}}.run(t, func(r *rank) {
		const count, rows, width = 40, 100, 333
		half := testenv.Must(testenv.Must(runtime.Alloc[byte](r.Runtime, r.gpu, rows, 2*width)).Sub([]int{0, 0}, []int{rows, width}))
		srcs := all(r, store(r, half, testenv.Noise(r.Rank(), rows*width)))
		if r.Rank() != 0 {
			r.barrier()
			return
		}
		var (
			streams         []gpu.Stream
			inputs, outputs []dma.Region
		)
		for range count {
			streams = append(streams, r.newStream())
			inputs = append(inputs, testenv.Must(runtime.Alloc[byte](r.Runtime, r.gpu, rows, width)))
			outputs = append(outputs, r.onGPU(rows*width))
		}
		start := r.NewUserEvent("start")
		for i, stream := range streams {
			if i == atOnce {
				if i > 0 && r.idle(streams[0]) {
					t.Error("a stream went on before its copy")
				}
				time.AfterFunc(briefly, func() { r.Trigger(bg, start) })
			}
			cleared := runtime.Fill(bg, r.Runtime, inputs[i], byte(1), runtime.After(start.Event()))
			r.check(r.HoldStream(bg, r.gpu, stream, r.Copy(bg, inputs[i], srcs[(i+2)%len(srcs)], runtime.After(cleared))))
			r.occupy(stream)()
			r.copy(stream, r.pointer(outputs[i]), r.pointer(inputs[i]), rows*width)
		}
		for i, stream := range streams {
			r.synchronize(stream)
			want(r, outputs[i], testenv.Noise((i+2)%len(srcs), rows*width))
		}
		r.barrier()
	})
}

func TestAGraphIsCapturedWhileCopiesRun(t *testing.T) {
	job{ranks: 4, nodes: 2}.run(t, func(r *rank) {
		stream, target := r.newStream(), r.alloc(size)
		r.capture(stream, func() {
			r.memset(stream, target, 7, size)
			src, dst := store(r, r.onGPU(size), testenv.Noise(r.Rank(), size)), r.onGPU(size)
			for rank, far := range all(r, src) {
				r.wait(r.Copy(bg, dst, far))
				want(r, dst, testenv.Noise(rank, size))
			}
			if err := r.Wait(bg, r.RecordStream(bg, r.gpu, stream)); !errors.Is(err, runtime.ErrInvalid) {
				t.Errorf("RecordStream of a capturing stream gave %v", err)
			}
			r.barrier()
			r.check(errors.Join(r.Free(src), r.Free(dst)))
			r.barrier()
		})
	})
}

// finishes receives, for each paint task, the function that ends its kernel.
var finishes = make(chan func(), 1)

var paint = runtime.Register("paint", func(ctx context.Context, region dma.Region) (struct{}, error) {
	stream, ok := runtime.TaskStream(ctx)
	if !ok || !self.isCurrent() {
		return struct{}{}, errors.New("a GPU task lacks its stream or its context")
	}
	finish := self.occupy(stream)
	self.memset(stream, self.pointer(region), 9, size)
	finishes <- finish
	return struct{}{}, nil
})

func TestAGPUTaskEndsWithItsKernels(t *testing.T) {
	job{ranks: 2, nodes: 2}.run(t, func(r *rank) {
		region := all(r, r.onGPU(size))[1]
		if r.Rank() == 1 {
			finish := <-finishes
			r.barrier()
			r.barrier()
			finish()
			return
		}
		painted := paint.Spawn(bg, r.Runtime, 1, region, runtime.OnGPU(region.Memory())).Event()
		r.barrier()
		r.wantPending(painted, briefly, "the task ended before its kernel")
		r.barrier()
		r.wait(painted)
		want(r, region, repeated(9, size))
	})
}

func TestALongKernelIsNoStall(t *testing.T) {
	job{ranks: 1, args: "-wd:timeout 1s"}.run(t, func(r *rank) {
		src, dst, stream := r.onGPU(size), r.onGPU(size), r.newStream()
		finish := r.occupy(stream)
		ended := r.RecordStream(bg, r.gpu, stream)
		r.wait(r.Copy(bg, dst, store(r, src, testenv.Noise(1, size))))
		want(r, dst, testenv.Noise(1, size))
		r.wantPending(ended, 2*time.Second, "the kernel ended by itself")
		finish()
		r.wait(ended)
	})
}
