package doctor

import (
	"cmp"
	"context"
	"slices"
)

// A Yardstick is the speed that a copy is compared with.
type Yardstick struct {
	Name           string  `json:"name"`
	BytesPerSecond float64 `json:"bytes_per_s"`
}

// compare is collective. It gives a check the yardstick of the path that it really took.
func (e *exam) compare(ctx context.Context, c *Check, r route) (err error) {
	switch {
	case isStaged(c.Path):
		if c.Stages, err = e.stages(ctx, r); err == nil {
			c.Yardstick = slices.MinFunc(c.Stages, func(a, b Yardstick) int { return cmp.Compare(a.BytesPerSecond, b.BytesPerSecond) })
		}
	case r.usesGPU():
		c.Yardstick, err = e.driverCopy(ctx, "cuMemcpyAsync", r)
	default:
		c.Yardstick, err = e.memcpy(ctx, r)
	}
	if err == nil {
		c.Ratio = c.BytesPerSecond / c.Yardstick.BytesPerSecond
	}
	return err
}

// stages measures, each by itself, the steps that a staged copy overlaps.
func (e *exam) stages(ctx context.Context, r route) (stages []Yardstick, err error) {
	bus := func(name string, step route) {
		if step.usesGPU() {
			var stage Yardstick
			stage, err = e.driverCopy(ctx, name, step)
			stages = append(stages, stage)
		}
	}
	bus("device-to-host", route{r.src, end{r.src.rank, pinned, r.src.gpu}})
	if err != nil {
		return nil, err
	}
	// Within a node, only memory that cannot be mapped crosses the network.
	wire := route{end{rank: r.src.rank}, end{rank: r.dst.rank}}
	if e.ranks.spans(wire, withinNode) {
		wire.src.kind, wire.dst.kind = attached, attached
	}
	streamed, err := e.copy(ctx, wire)
	if err != nil {
		return nil, err
	}
	stages = append(stages, Yardstick{"host over " + streamed.path, streamed.bytesPerSecond})
	bus("host-to-device", route{end{r.dst.rank, pinned, r.dst.gpu}, r.dst})
	return stages, err
}

// memcpy times one thread of the source's rank, between the route's kinds of memory.
func (e *exam) memcpy(ctx context.Context, r route) (Yardstick, error) {
	return e.measureRaw(ctx, "memcpy", r.src.rank, r, func(dst, src []byte) (float64, error) {
		return e.rate(1, func() error {
			copy(dst, src)
			return nil
		})
	})
}

// driverCopy times the driver on the route's destination rank, whose GPU also makes Sluice's
// copies. It has the same GPUs and kinds of host memory, but all within one process.
func (e *exam) driverCopy(ctx context.Context, name string, r route) (Yardstick, error) {
	return e.measureRaw(ctx, name, r.dst.rank, r, func(dst, src []byte) (float64, error) {
		return e.raw.rate(e.Options, r.window(), rawEnd{dst, e.ranks.uuid(r.dst)}, rawEnd{src, e.ranks.uuid(r.src)})
	})
}

// measureRaw is collective. One rank calls measure, with memory for each of the route's
// ends that is on the host.
func (e *exam) measureRaw(ctx context.Context, name string, rank int, r route, measure func(dst, src []byte) (float64, error)) (Yardstick, error) {
	var dst, src buffer
	bytesPerSecond, err := on(ctx, e, rank, func() (float64, error) {
		for b, at := range map[*buffer]end{&dst: r.dst, &src: r.src} {
			if at.kind == onGPU {
				continue
			}
			if err := b.alloc(e.rt, at, e.CopyBytes); err != nil {
				return 0, err
			}
		}
		// Memory that was never written may all be one page of zeros, and read too fast.
		for i := 0; i < len(src.bytes); i += pageBytes {
			src.bytes[i] = 1
		}
		return measure(dst.bytes, src.bytes)
	})
	return Yardstick{name, bytesPerSecond}, e.release(ctx, err, &dst, &src)
}

// pageBytes is the size of the smallest pages.
const pageBytes = 4096
