package runtime

import (
	"reflect"
	goruntime "runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/dma"
)

// BenchmarkLockHeld measures how long each end holds its rank's lock for each MiB of a large copy. With -gex:reclaim 0 a
// link has only its main lane, so those runs show the cost of moving the bytes under the lock.
func BenchmarkLockHeld(b *testing.B) {
	const mib, size = 1 << 20, 64 << 20
	// The sampler must not wait for a goroutine that is in a system call to give up its processor.
	defer goruntime.GOMAXPROCS(goruntime.GOMAXPROCS(8))
	for _, work := range []struct {
		name, args string
		nodes      int
		strided    bool
		reduce     bool
	}{
		{name: "tcp", nodes: 2},
		{name: "tcp-strided", nodes: 2, strided: true},
		{name: "tcp-reduce", nodes: 2, reduce: true},
		{name: "tcp-tls", nodes: 2, args: "-ll:tls 1"},
		{name: "shm-reduce", nodes: 1, reduce: true},
	} {
		for _, lanes := range []struct{ name, args string }{{"main-lane", " -gex:reclaim 0"}, {"bulk-lanes", ""}} {
			b.Run(work.name+"/"+lanes.name, func(b *testing.B) {
				// A rank that spins holds its lock while it polls and finds nothing, which is no cost of the bytes.
				j := newJob(b, spec{ranks: 2, nodes: work.nodes, args: work.args + lanes.args, adjust: func(_ int, env *environment) { env.spin = 0 }})
				var ends [2]dma.Region
				for rank, rt := range j.ranks {
					if work.strided {
						ends[rank] = must(Alloc[float32](rt, rt.HostMemory(), size/256, 128)).Range(1, 0, 64)
					} else {
						ends[rank] = must(Alloc[float32](rt, rt.HostMemory(), size/4))
					}
				}
				move := func() {
					if rt := j.ranks[0]; work.reduce {
						check(b, rt.Wait(bg, Reduce[float32](bg, rt, ends[1], ends[0], Sum)))
					} else {
						check(b, rt.Wait(bg, rt.Copy(bg, ends[1], ends[0])))
					}
				}
				move()
				stop := sampleLocks(j.ranks)
				for b.Loop() {
					move()
				}
				held, microsecondsPerMiB := stop(), b.Elapsed().Seconds()*1e6/float64(b.N*size/mib)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(microsecondsPerMiB, "µs/MiB")
				b.ReportMetric(held[0]*microsecondsPerMiB, "sender-locked-µs/MiB")
				b.ReportMetric(held[1]*microsecondsPerMiB, "receiver-locked-µs/MiB")
			})
		}
	}
}

// sampleLocks tries the ranks' locks about ten thousand times a second, so that the ranks need no instrumenting. stop
// returns the share of the samples in which each was held.
func sampleLocks(ranks []*Runtime) (stop func() []float64) {
	var (
		stopped atomic.Bool
		sampler sync.WaitGroup
		samples float64
	)
	held := make([]float64, len(ranks))
	sampler.Go(func() {
		for pause := unix.NsecToTimespec(int64(50 * time.Microsecond)); !stopped.Load(); samples++ {
			_ = unix.Nanosleep(&pause, nil) // A signal only makes the sample early.
			for i, rt := range ranks {
				lock := (*sync.Mutex)(reflect.ValueOf(rt.node).Elem().FieldByName("mu").Addr().UnsafePointer())
				if lock.TryLock() {
					lock.Unlock()
				} else {
					held[i]++
				}
			}
		}
	})
	return func() []float64 {
		stopped.Store(true)
		sampler.Wait()
		for i := range held {
			held[i] /= samples
		}
		return held
	}
}
