package device_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestFailedBatchWaitsForItsEarlierTransfers(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		r := newFixture(t)
		p, host := r.allocAtEnd(64), r.host(65)
		r.control.Pause()
		failed := r.submit(download(host[:64], p), download(host, p), download(host[:64], p))
		next := r.submit(download(host[:64], p))
		synctest.Wait()
		if c := r.control.Counts(); len(failed) != 0 || c.Queued != 2 {
			t.Errorf("%d results with %d copies queued, want none with 2", len(failed), c.Queued)
		}
		r.control.Resume()
		testenv.WantError(t, <-failed, "cuMemcpyDtoHAsync: CUDA_ERROR_INVALID_VALUE (1)")
		testenv.Check(t, <-next)
	})
}

func TestMemoryIsSafeWhenAnEventFails(t *testing.T) {
	for _, call := range []string{"cuEventCreate", "cuEventRecord", "cuEventQuery"} {
		t.Run(call, func(t *testing.T) {
			r := newFixture(t)
			// Another device allocates, so that this one has no event yet. The
			// copy is long, so that it would outlast a Done that did not wait.
			const size = 16 << 20
			b, err := r.open(0).Alloc(size)
			testenv.Check(t, err)
			r.control.FailCall(call, 999, 0)
			err = <-r.submit(download(r.host(size), b.Pointer))
			if queued := r.control.Counts().Queued; queued != 0 {
				t.Errorf("Done was called with %d copies still queued", queued)
			}
			testenv.WantError(t, err, call+": CUDA_ERROR_UNKNOWN (999)")
		})
	}
}

func TestStickyErrorFailsEverything(t *testing.T) {
	const sticky = "CUDA_ERROR_LAUNCH_FAILED (719)"
	for name, inFlight := range map[string]int{"idle": 0, "busy": 3} {
		t.Run(name, func(t *testing.T) {
			testenv.Bubble(t, func(t *testing.T) {
				r := newFixture(t)
				r.closeError = sticky
				other := r.open(1)
				p, host := r.alloc(64), pattern(r.host(64))
				testenv.Check(t, r.PageLock(host))

				r.control.Pause()
				var results []<-chan error
				for range inFlight {
					results = append(results, r.submit(download(host, p)))
				}
				synctest.Wait()
				r.control.Fail(0)
				for _, result := range results {
					testenv.WantError(t, <-result, "gpu0: cuEventQuery: "+sticky)
				}
				for range 2 {
					testenv.WantError(t, <-r.submit(download(host, p)), sticky)
				}
				_, err := r.Alloc(64)
				testenv.WantError(t, err, sticky)

				r.control.Resume()
				_, err = other.Alloc(64)
				testenv.Check(t, err)
				if host[0] == 0 {
					t.Error("a failed batch wrote its destination afterwards")
				}
			})
		})
	}
}

func TestCloseFinishesWhatWasSubmitted(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		r := newFixture(t)
		p, host := r.alloc(64), pattern(r.host(64))
		testenv.Check(t, r.PageLock(host))
		r.control.Pause()
		before := r.submit(download(host, p))
		closed := make(chan error, 1)
		go func() { closed <- r.Close(t.Context()) }()
		synctest.Wait()

		testenv.WantError(t, <-r.submit(download(host, p)), "gpu0: device is closed")
		_, err := r.Alloc(64)
		testenv.WantError(t, err, "closed")
		testenv.WantError(t, r.PageLock(r.host(64)), "closed")
		if len(closed) != 0 {
			t.Error("Close returned with a batch in flight")
		}

		r.control.Resume()
		testenv.Check(t, errors.Join(<-closed, <-before))
		if host[0] != 0 {
			t.Error("the batch from before Close did not run")
		}
		testenv.WantError(t, <-r.submit(), "closed")
	})
}

func TestCloseGivesUpOnAStuckDriver(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		r := newFixture(t)
		p, host := r.alloc(64), r.host(64)
		r.control.Pause()
		stuck := r.submit(upload(p, host))
		allocated := make(chan error)
		go func() {
			_, err := r.Alloc(64)
			allocated <- err
		}()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		synctest.Wait()
		if err := r.Close(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Close returned %v, want the context's error", err)
		}
		testenv.WantError(t, <-allocated, "closed")
		if len(stuck) != 0 {
			t.Error("Done was called while the driver could still read the source")
		}

		r.control.Resume()
		testenv.Check(t, <-stuck)
	})
}
