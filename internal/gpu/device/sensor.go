package device

import "github.com/sluice/sluice/internal/gpu/nvml"

// Sensors opens the Sensor of the GPU with a UUID. It may return both a Sensor and an
// error, which then says what that cannot watch.
type Sensors func(uuid string) (nvml.Sensor, error)

// xidOffTheBus is the Xid of a GPU that has fallen off its bus.
const xidOffTheBus = 79

// watch feeds the health from a sensor, until the device closes.
func (d *Device) watch(sensors Sensors) {
	sensor, lack := sensors(d.info.UUID)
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
