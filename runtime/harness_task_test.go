package runtime

import (
	"context"
	"errors"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/dma"
)

type none = struct{}

// closures holds the functions that spawnFunc has passed. A test can spawn a closure because its ranks share a process.
var closures struct {
	byNumber sync.Map
	last     atomic.Int64
}

var closureTask = Register("closure", func(ctx context.Context, number int64) (none, error) {
	f, _ := closures.byNumber.LoadAndDelete(number)
	return none{}, f.(func(context.Context, *Runtime) error)(ctx, FromContext(ctx))
})

func spawnFunc(ctx context.Context, rt *Runtime, rank int, f func(context.Context, *Runtime) error, options ...OpOption) Event {
	number := closures.last.Add(1)
	closures.byNumber.Store(number, f)
	return closureTask.Spawn(ctx, rt, rank, number, options...).Event()
}

func nothing(context.Context, *Runtime) error { return nil }

func sleepFor(d time.Duration) func(context.Context, *Runtime) error {
	return func(context.Context, *Runtime) error {
		time.Sleep(d)
		return nil
	}
}

// blockOn returns a task that ignores its context, and returns only when release is closed.
func blockOn(release <-chan none) func(context.Context, *Runtime) error {
	return func(context.Context, *Runtime) error {
		<-release
		return nil
	}
}

// blockUntil gives a blocked goroutine a function that a test can look for in a report's stacks.
func blockUntil(release <-chan none) { <-release }

type taskValue struct {
	Rank   int
	text   string
	Cells  []float64
	Region dma.Region
	Nested [2][]string
}

var (
	stampTask = Register("stamp", func(ctx context.Context, p taskValue) (taskValue, error) {
		p.Rank = FromContext(ctx).Rank()
		return p, nil
	})
	echoTask  = Register("echo", func(_ context.Context, b []byte) ([]byte, error) { return b, nil })
	zerosTask = Register("zeros", func(_ context.Context, n int) ([]byte, error) { return make([]byte, n), nil })
	emptyTask = Register("empty", func(context.Context, none) (none, error) { return none{}, nil })
	fibTask   *Task[int, int]
)

func init() {
	fibTask = Register("fib", func(ctx context.Context, n int) (int, error) {
		if n < 2 {
			return n, nil
		}
		rt := FromContext(ctx)
		left, right := fibTask.Spawn(ctx, rt, rt.Rank(), n-1), fibTask.Spawn(ctx, rt, (rt.Rank()+1)%rt.Size(), n-2)
		a, err1 := left.Wait(ctx)
		b, err2 := right.Wait(ctx)
		return a + b, errors.Join(err1, err2)
	})
}

var awaitTask = Register("await", func(ctx context.Context, e Event) (none, error) {
	return none{}, FromContext(ctx).Wait(ctx, e)
})

var crcTask = Register("checksum of a long argument", func(_ context.Context, data []byte) (uint32, error) {
	return crc32.ChecksumIEEE(data), nil
})
