package device

import (
	"cmp"
)

// admit keeps the context alive until helpers.Done, unless the device is closing.
func (d *Device) admit() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if isClosed(d.closing) {
		return errClosed
	}
	d.helpers.Add(1)
	return nil
}

// marked runs driver calls where the watchdog sees them, and looks at their error.
func (d *Device) marked(f func() error) error {
	if broken := d.health.broken.Load(); broken != nil {
		return *broken
	}
	marks := &d.health.queues[callQueue]
	marks.given.Add(1)
	defer marks.finished.Add(1)
	err := f()
	d.health.inspect(err)
	return err
}

// inContext runs f with the context current and in relaxed capture mode, and leaves the
// thread as it was. The caller must have been admitted.
func (d *Device) inContext(f func() error) error {
	return d.marked(func() error {
		return d.Relaxed(func() error {
			if err := d.cuda.PushContext(d.context); err != nil {
				return err
			}
			return cmp.Or(f(), d.cuda.PopContext())
		})
	})
}

// callHere is for calls that must come from the application's own thread.
func (d *Device) callHere(f func() error) error {
	err := d.admit()
	if err == nil {
		defer d.helpers.Done()
		err = d.inContext(f)
	}
	return d.explain(err)
}

// explain returns the error of a failed call. If the context is ruined, that is what a
// batch fails with, and comes no sooner: the watchdog is to report the fault first.
func (d *Device) explain(err error) error {
	if err == nil || d.health.broken.Load() == nil {
		return onDevice(d.ordinal, err)
	}
	result := make(chan error, 1)
	d.Submit(&Batch{Done: func(err error) { result <- err }})
	return d.await(result)
}

// call runs f on another goroutine, so that a verdict can free the caller from a
// driver that hangs. After an error the caller must not read what f writes.
func (d *Device) call(f func() error) error {
	result := make(chan error, 1)
	go func() { result <- d.callHere(f) }()
	return d.await(result)
}

func (d *Device) await(result <-chan error) error {
	select {
	case err := <-result:
		return err
	case <-d.health.condemned:
		return d.health.verdict
	}
}
