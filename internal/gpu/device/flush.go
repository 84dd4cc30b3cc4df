package device

// CUDA orders a GPUDirect RDMA write only before work that is submitted after the host has
// heard of it. A held stream's work was submitted earlier, and may read the old bytes unless
// the GPU orders such writes itself or they are flushed.

func (d *Device) unflushable() bool { return d.rdma.Supported && !d.rdma.Ordered && !d.rdma.CanFlush }

// NeedsFlush reports whether RDMA writes to this GPU are visible only after [Device.Flush].
func (d *Device) NeedsFlush() bool { return !d.rdma.Ordered && d.rdma.CanFlush }

// Flush is Submit for a batch with no transfers. It is done once the RDMA writes that have
// reached this GPU are visible to every GPU of the process. It waits for no other batch.
func (d *Device) Flush(b *Batch) { d.submit(b, callQueue) }

func (w *worker) flush(j *job) {
	var err error
	if w.health.broken.Load() == nil {
		err = w.cuda.FlushRDMA(w.severalGPUs)
		w.health.inspect(err)
	}
	if w.health.broken.Load() != nil {
		err = w.drain()
	}
	w.complete(j, err)
}
