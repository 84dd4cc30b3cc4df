package device

import "cmp"

// retain keeps the context alive until the caller calls d.contextUsers.Done. It fails if the device is closing.
func (d *Device) retain() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if isClosed(d.closing) {
		return errClosed
	}
	d.contextUsers.Add(1)
	return nil
}

// tracked runs the driver calls in f, counts them for the watchdog, and checks for a sticky error.
func (d *Device) tracked(f func() error) error {
	if contextErr := d.health.contextErr.Load(); contextErr != nil {
		return *contextErr
	}
	calls := &d.health.queues[callQueue]
	calls.submitted.Add(1)
	defer calls.finished.Add(1)
	err := f()
	d.health.checkSticky(err)
	return err
}

// inContext runs f with the context current and in relaxed capture mode, and then restores the thread's state. The
// caller must have retained the context.
func (d *Device) inContext(f func() error) error {
	return d.tracked(func() error {
		return d.Relaxed(func() error {
			if err := d.cuda.PushContext(d.context); err != nil {
				return err
			}
			return cmp.Or(f(), d.cuda.PopContext())
		})
	})
}

// callOnThisThread runs f in the context, for driver calls that must come from the application's own thread.
func (d *Device) callOnThisThread(f func() error) error {
	err := d.retain()
	if err == nil {
		defer d.contextUsers.Done()
		err = d.inContext(f)
	}
	return d.callError(err)
}

// callError returns the error to report for a failed call. After a sticky error it waits for an empty batch to fail,
// and returns that error. The worker delays that failure until the watchdog has reported the fault (see drain).
func (d *Device) callError(err error) error {
	if err == nil || d.health.contextErr.Load() == nil {
		return withOrdinal(d.ordinal, err)
	}
	result := make(chan error, 1)
	d.Submit(&Batch{Done: func(err error) { result <- err }})
	return d.await(result)
}

// call runs f in the context on another goroutine, so that [Device.Fail] can release the caller if the driver
// hangs. After an error f may still be running, so the caller must not read what f writes.
func (d *Device) call(f func() error) error {
	result := make(chan error, 1)
	go func() { result <- d.callOnThisThread(f) }()
	return d.await(result)
}

func (d *Device) await(result <-chan error) error {
	select {
	case err := <-result:
		return err
	case <-d.health.failed:
		return d.health.verdict
	}
}
