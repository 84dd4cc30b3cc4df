package gpu_test

import (
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testenv"
)

func TestAClosedPeersContextIsNotUsed(t *testing.T) {
	r := newRig(t)
	peer := r.open(1)
	must(t, peer.Close(t.Context()))
	wantError(t, r.Reach(peer), "closed")
	if c := r.control.Counts(); c.Refusals > 0 {
		t.Errorf("broke the driver's rule: %s", c.LastRefusal)
	}
}

func TestReachAgainWaitsForAHeldStream(t *testing.T) {
	t.Setenv("CUDA_MODULE_LOADING", "EAGER")
	for held := range 2 {
		testenv.Bubble(t, func(t *testing.T) {
			r := newRig(t)
			devices := []*gpu.Device{r.Device, r.open(1)}
			app := r.control.App(held)
			open, err := devices[held].Hold(gpu.Stream(app.NewStream()))
			must(t, err)
			reached := make(chan error)
			go func() { reached <- r.ReachAgain(devices[1]) }()

			synctest.Wait()
			early := r.control.Counts().PeerEnables
			open()
			must(t, <-reached)
			if late := r.control.Counts().PeerEnables; early != 0 || late != 1 {
				t.Errorf("access was enabled %d times while a stream of gpu%d was held, and %d times in all", early, held, late)
			}
		})
	}
}
