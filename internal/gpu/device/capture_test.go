package device_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestACaptureSurvivesEveryCallOfADevice(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := newFixture(t)
	app := r.control.App(0)
	capturing, other := app.NewStream(), gpu.Stream(app.NewStream())
	app.BeginCapture(capturing)

	d, host := r.driver.Start(1, device.Options{}), r.host(4096)
	testenv.Check(t, errors.Join(d.Ready(), d.EnablePeerAccess(r.Device), d.PageLock(host)))
	block, err := d.Alloc(noSlabBytes)
	testenv.Check(t, err)
	testenv.Check(t, d.RawCopy(block.Pointer, gpu.HostPointer(host), 8, 1))
	done := make(chan error, 3)
	d.Free(block, func() { done <- nil })
	d.PageUnlock(host, func() { done <- nil })
	testenv.Check(t, r.AfterStream(other, func(err error) { done <- err }))
	testenv.Check(t, errors.Join(<-done, <-done, <-done, d.Close(t.Context())))

	testenv.Check(t, app.EndCapture(capturing))
	if r.control.CaptureIsRelaxed() {
		t.Error("the application's thread was left in relaxed mode")
	}
}

func TestTheApplicationsCodeKeepsItsCaptureMode(t *testing.T) {
	r := newFixture(t)
	var inTask, afterCall bool
	testenv.Check(t, r.Run(func(gpu.Stream) { inTask = r.control.CaptureIsRelaxed() }, func(gpu.Stream) {}))
	testenv.Check(t, r.Relaxed(func() error {
		err := r.CheckStream(0)
		afterCall = r.control.CaptureIsRelaxed()
		return err
	}))
	if inTask || !afterCall {
		t.Errorf("relaxed in a task: %v; still relaxed after a call from a relaxed thread: %v", inTask, afterCall)
	}
}

func TestTheDefaultStreamIsRefusedWhileABlockingStreamCaptures(t *testing.T) {
	r := newFixture(t)
	r.control.FailCall("cuStreamIsCapturing", 906, 0)
	testenv.WantError(t, r.AfterStream(0, func(error) {}), "capturing a CUDA graph", "default stream")
}
