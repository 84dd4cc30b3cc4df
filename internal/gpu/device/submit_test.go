package device_test

import (
	"bytes"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestBatchesOverlapAndCompleteInOrder(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		r := newFixture(t)
		p, host := r.alloc(64), r.host(64)
		r.control.Pause()
		completed := make(chan int, 10)
		for i := range cap(completed) {
			b := &device.Batch{Transfers: []device.Transfer{upload(p, host)}, Done: func(error) { completed <- i }}
			r.Submit(b)
			synctest.Wait() // The clock stands still, so only Submit can have woken the device.
			if c := r.control.Counts(); c.Queued != i+1 || len(completed) != 0 {
				t.Fatalf("after %d batches, %d are on the stream and %d done", i+1, c.Queued, len(completed))
			}
		}
		r.control.Resume()
		for want := range cap(completed) {
			if got := <-completed; got != want {
				t.Fatalf("batch %d completed in place %d", got, want)
			}
		}
	})
}

func TestPollingBacksOffAndStops(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		r := newFixture(t)
		p, host := r.alloc(64), r.host(64)
		pollsInASecond := func() int {
			before := r.control.Counts().EventQueries
			time.Sleep(time.Second) // On the fake clock.
			return r.control.Counts().EventQueries - before
		}

		r.control.Pause()
		done := r.submit(upload(p, host))
		pollsInASecond()
		if polls := pollsInASecond(); polls < 10 || polls > 60 {
			t.Errorf("a stuck batch is polled %d times a second", polls)
		}
		r.control.Resume()
		testenv.Check(t, <-done)
		if polls := pollsInASecond(); polls != 0 {
			t.Errorf("an idle device polls %d times a second", polls)
		}
	})
}

func TestDoneMaySubmitAndFree(t *testing.T) {
	r := newFixture(t)
	block, err := r.Alloc(64)
	testenv.Check(t, err)
	p := block.Pointer
	done, rounds := make(chan error), 0
	b := &device.Batch{Transfers: []device.Transfer{upload(p, r.host(64))}}
	b.Done = func(err error) {
		rounds++
		if err == nil && rounds < 100 {
			r.Submit(b)
			return
		}
		r.Free(block, nil)
		done <- err
	}
	r.Submit(b)
	testenv.Check(t, <-done)
	if c := r.control.Counts(); c.Copies != 100 || c.Events != 1 {
		t.Errorf("%d copies with %d events, want 100 with 1", c.Copies, c.Events)
	}
}

func TestSubmittingTwicePanics(t *testing.T) {
	r := newFixture(t)
	b := &device.Batch{Transfers: []device.Transfer{upload(r.alloc(64), r.host(64))}, Done: func(error) {}}
	r.control.Pause()
	r.Submit(b)
	defer func() {
		if recover() == nil {
			t.Error("a batch in flight was accepted again")
		}
	}()
	r.Submit(b)
}

func TestConcurrentUse(t *testing.T) {
	r := newFixture(t)
	var group sync.WaitGroup
	for id := range 8 {
		src, got := r.host(7200), r.host(7200)
		group.Go(func() {
			for round := range 50 {
				copy(src, slices.Repeat([]byte{byte(id), byte(round)}, len(src)/2))
				p, err := r.Alloc(int64(len(src)))
				if err == nil {
					err = <-r.submit(upload(p.Pointer, src), download(got, p.Pointer))
					r.Free(p, nil)
				}
				if err != nil || !bytes.Equal(got, src) {
					t.Errorf("goroutine %d, round %d: wrong bytes or an error: %v", id, round, err)
					return
				}
			}
		})
	}
	group.Wait()
}

// roundTrip returns a function that submits one reused batch and waits for it.
func roundTrip(r *fixture) func() {
	p, host := r.alloc(7200), r.host(7200)
	testenv.Check(r.tb, r.PageLock(host))
	strided := download(host, p)
	strided.Width, strided.Rows, strided.DstPitch, strided.SrcPitch = 120, 30, 120, 240
	done := make(chan error)
	b := &device.Batch{Transfers: []device.Transfer{upload(p, host), strided}, Done: func(err error) { done <- err }}
	return func() {
		r.Submit(b)
		if err := <-done; err != nil {
			r.tb.Fatal(err)
		}
	}
}

func TestSubmitDoesNotAllocate(t *testing.T) {
	if allocs := testing.AllocsPerRun(200, roundTrip(newFixture(t))); allocs != 0 {
		t.Errorf("%v allocations for each batch", allocs)
	}
}
