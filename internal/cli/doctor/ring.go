package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/runtime"
)

const (
	ringBytes = 1 << 20
	// namedFailures keeps a fault of a whole cluster to a few lines.
	namedFailures = 4
)

// A sample is random bytes that a rank offers to the next. It has no region if that failed.
type sample struct {
	region dma.Region
	sum    uint32
}

// ring is collective. The timed checks use few of a job's memories, so this one copies to
// all of them, from the previous rank's last: a GPU, if it has any. It times nothing.
func (e *exam) ring(ctx context.Context) (c Check, err error) {
	var (
		src      buffer
		offered  sample
		failures []string
	)
	defer func() { err = e.release(ctx, err, &src) }()
	self, size := e.rt.Rank(), min(e.CopyBytes, ringBytes)
	own := append(e.ranks.ends(self, pageable), e.ranks.ends(self, onGPU)...)
	failed := src.alloc(e.rt, own[len(own)-1], size)
	if failed == nil {
		offered.sum, failed = src.scramble(ctx)
	}
	if failed != nil {
		failures = append(failures, fmt.Sprintf("%v: %v", own[len(own)-1], failed))
	} else {
		offered.region = src.region
	}
	samples, err := runtime.AllGather(ctx, e.rt.World(), offered)
	if err != nil {
		return c, err
	}
	if previous := samples[(self+len(samples)-1)%len(samples)]; previous.region != (dma.Region{}) {
		for _, at := range own {
			if failed := e.fetch(ctx, at, previous); failed != nil {
				failures = append(failures, fmt.Sprintf("%v -> %v: %v", previous.region.Memory(), at, failed))
			}
		}
	}
	ofRank, err := runtime.AllGather(ctx, e.rt.World(), failures)
	return e.ranks.ringCheck(size, slices.Concat(ofRank...)), err
}

func (e *exam) fetch(ctx context.Context, at end, from sample) (err error) {
	var dst buffer
	defer func() { err = errors.Join(err, dst.free(ctx)) }()
	if err := dst.alloc(e.rt, at, int(from.region.Bytes())); err != nil {
		return err
	}
	if err := e.rt.Wait(ctx, e.rt.Copy(ctx, dst.region, from.region)); err != nil {
		return err
	}
	sum, err := dst.checksum(ctx)
	if err == nil && sum != from.sum {
		return errCorrupt
	}
	return err
}

func (j job) ringCheck(size int, failures []string) Check {
	c := Check{Name: "every rank and GPU", Status: Verified}
	if more := len(failures) - namedFailures; more > 0 {
		failures = append(failures[:namedFailures], fmt.Sprintf("and %d more", more))
	}
	if len(failures) > 0 {
		c.Status, c.Reason = Failed, strings.Join(failures, "; ")
		return c
	}
	memories := len(j)
	for _, r := range j {
		memories += len(r.GPUs)
	}
	c.Notes = linef("%s to each memory of each rank, %d in all", format.Bytes(int64(size)), memories)
	return c
}
