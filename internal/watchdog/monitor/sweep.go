package monitor

import (
	goruntime "runtime"
	"runtime/metrics"
	"time"
)

// A sweeper keeps the memory of a small, idle process flat. Each look and ping leaves a little
// garbage, and Go would let megabytes of it gather first. So small a heap is collected in a
// moment. A larger one is left to the application, as is one whose collector is turned off.
type sweeper struct {
	next time.Duration
	// sweptAt is how much the process had allocated by the last sweep.
	sweptAt uint64
}

func (s *sweeper) sweep(now, still time.Duration) {
	const interval, garbageBytes, smallBytes = 5 * time.Second, 128 << 10, 4 << 20
	if still < restTime || now < s.next {
		return
	}
	s.next = now + interval
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/gogc:percent"}}
	metrics.Read(samples)
	allocated, heap, off := samples[0].Value.Uint64(), samples[1].Value.Uint64(), int64(samples[2].Value.Uint64()) < 0
	if allocated-s.sweptAt >= garbageBytes && heap < smallBytes && !off {
		s.sweptAt = allocated
		goruntime.GC()
	}
}
