package doctor

import (
	"cmp"
	"context"
	"slices"
)

// A Baseline is the speed that a copy is compared with.
type Baseline struct {
	Name           string  `json:"name"`
	BytesPerSecond float64 `json:"bytes_per_s"`
}

// compare measures the baseline for the path that the copy really took, and stores it in c. It is collective.
func (ck *checker) compare(ctx context.Context, c *Check, r route) (err error) {
	switch {
	case isStaged(c.Path):
		c.Stages, err = ck.stages(ctx, r)
		if err == nil {
			c.Baseline = slices.MinFunc(c.Stages, func(a, b Baseline) int { return cmp.Compare(a.BytesPerSecond, b.BytesPerSecond) })
		}
	case r.usesGPU():
		c.Baseline, err = ck.driverCopy(ctx, "cuMemcpyAsync", r)
	default:
		c.Baseline, err = ck.memcpy(ctx, r)
	}
	if err == nil {
		c.Ratio = c.BytesPerSecond / c.Baseline.BytesPerSecond
	}
	return err
}

// stages measures the download, the transfer and the upload separately. A staged copy overlaps them.
func (ck *checker) stages(ctx context.Context, r route) (stages []Baseline, err error) {
	if r.src.kind == onGPU {
		stage, err := ck.driverCopy(ctx, "device-to-host", route{r.src, endpoint{r.src.rank, pinned, r.src.gpu}})
		if err != nil {
			return nil, err
		}
		stages = append(stages, stage)
	}
	// Within a host, a copy goes over a link only if its memory cannot be mapped, so use attached memory there.
	wire := route{endpoint{rank: r.src.rank}, endpoint{rank: r.dst.rank}}
	if ck.ranks.hasDistance(wire, withinNode) {
		wire.src.kind, wire.dst.kind = attached, attached
	}
	streamed, err := ck.copy(ctx, wire)
	if err != nil {
		return nil, err
	}
	stages = append(stages, Baseline{"host over " + streamed.path, streamed.bytesPerSecond})
	if r.dst.kind != onGPU {
		return stages, nil
	}
	stage, err := ck.driverCopy(ctx, "host-to-device", route{endpoint{r.dst.rank, pinned, r.dst.gpu}, r.dst})
	return append(stages, stage), err
}

// memcpy times a plain copy by one thread of the source rank, between the route's kinds of memory.
func (ck *checker) memcpy(ctx context.Context, r route) (Baseline, error) {
	return ck.measureRaw(ctx, "memcpy", r.src.rank, r, func(dst, src []byte) (float64, error) {
		return ck.rate(1, func() error {
			copy(dst, src)
			return nil
		})
	})
}

// driverCopy times a plain CUDA copy. It runs on the destination rank, because that rank's GPU also performs Sluice's
// copies. It uses the same GPUs and kinds of host memory as the route, but all in one process.
func (ck *checker) driverCopy(ctx context.Context, name string, r route) (Baseline, error) {
	return ck.measureRaw(ctx, name, r.dst.rank, r, func(dst, src []byte) (float64, error) {
		return ck.raw.rate(ck.Options, r.window(), rawEnd{dst, ck.ranks.uuid(r.dst)}, rawEnd{src, ck.ranks.uuid(r.src)})
	})
}

// measureRaw calls measure on one rank, with a buffer for each endpoint that is in host memory. It is collective.
func (ck *checker) measureRaw(ctx context.Context, name string, rank int, r route, measure func(dst, src []byte) (float64, error)) (Baseline, error) {
	var dst, src buffer
	bytesPerSecond, err := runOn(ctx, ck, rank, func() (float64, error) {
		for b, at := range map[*buffer]endpoint{&dst: r.dst, &src: r.src} {
			if at.kind == onGPU {
				continue
			}
			if err := b.alloc(ck.rt, at, ck.CopyBytes); err != nil {
				return 0, err
			}
		}
		// Write to every page. Pages that were never written may all map to one page of zeros, which is too fast to
		// read.
		for i := 0; i < len(src.bytes); i += pageBytes {
			src.bytes[i] = 1
		}
		return measure(dst.bytes, src.bytes)
	})
	return Baseline{name, bytesPerSecond}, ck.release(ctx, err, &dst, &src)
}

// pageBytes is the size of the smallest pages.
const pageBytes = 4096
