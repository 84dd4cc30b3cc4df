package device

// Sensors opens the Sensor of the GPU with a UUID. It may return both a Sensor and an
// error, which then says what that cannot watch.
type Sensors func(uuid string) (Sensor, error)

// A Sensor is what NVML knows of one GPU.
type Sensor interface {
	// NVLinks counts the active links, or is -1.
	NVLinks() int
	// Read waits a moment for news, or until stop is closed.
	Read(stop <-chan struct{}) Reading
	Close()
}

// A Reading is the state of a GPU.
type Reading struct {
	// Xid is the number of an error that the driver has just logged, or 0.
	Xid int
	// Lost says that the GPU cannot be reached. Busy says that it is running a kernel, and
	// Idle that it is not; neither is set if that is unknown.
	Lost, Busy, Idle bool
}

// xidOffTheBus is the Xid of a GPU that has fallen off its bus.
const xidOffTheBus = 79

// watch feeds the health from a sensor, until the device closes.
func (d *Device) watch(sensors Sensors) {
	sensor, lack := sensors(d.info.uuid)
	if lack != nil && d.options.Unwatched != nil {
		d.options.Unwatched(lack)
	}
	if sensor == nil {
		return
	}
	defer sensor.Close()
	probe := func() { d.Submit(&Batch{Done: func(error) {}}) }
	// NVML is slow to start, and never tells of an Xid from before then.
	probe()
	for h := &d.health; !isClosed(d.closing) && !h.lost.Load(); {
		reading := sensor.Read(d.closing)
		h.idle.Store(reading.Idle)
		if h.busy.Store(reading.Busy); reading.Xid != 0 {
			h.xid.Store(int64(reading.Xid))
			// The Xid may be another process's. Only the driver can say whether our
			// context has survived it.
			probe()
		}
		h.lost.Store(reading.Lost || reading.Xid == xidOffTheBus)
	}
}
