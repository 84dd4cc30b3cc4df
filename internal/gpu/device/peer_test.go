package device_test

import (
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestAClosedPeersContextIsNotUsed(t *testing.T) {
	r := newFixture(t)
	peer := r.open(1)
	testenv.Check(t, peer.Close(t.Context()))
	testenv.WantError(t, r.EnablePeerAccess(peer), "closed")
	if c := r.control.Counts(); c.Refusals > 0 {
		t.Errorf("broke the driver's rule: %s", c.LastRefusal)
	}
}

// The two GPUs hold streams in turn, as in a halo exchange.
func TestRetryPeerAccessWaitsUntilNeitherGPUHoldsAStream(t *testing.T) {
	t.Setenv("CUDA_MODULE_LOADING", "EAGER")
	testenv.Bubble(t, func(t *testing.T) {
		r := newFixture(t)
		devices := []*device.Device{r.Device, r.open(1)}
		hold := func(ordinal int) (open func()) {
			open, err := devices[ordinal].Hold(gpu.Stream(r.control.App(ordinal).NewStream()))
			testenv.Check(t, err)
			return open
		}
		open, reached := hold(1), make(chan error)
		go func() { reached <- r.RetryPeerAccess(devices[1]) }()
		for _, ordinal := range []int{0, 1, 0} {
			synctest.Wait()
			next := hold(ordinal)
			open()
			open = next
		}
		synctest.Wait()
		early := r.control.Counts().PeerEnables
		open()
		testenv.Check(t, <-reached)
		if late := r.control.Counts().PeerEnables; early != 0 || late != 1 {
			t.Errorf("access was enabled %d times while a stream was held, and %d times in all", early, late)
		}
	})
}
