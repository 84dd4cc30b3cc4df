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
	// namedFailures limits how many failures are listed, so that a fault of a whole cluster takes only a few lines.
	namedFailures = 4
)

// A ringSource is a region of random bytes for the next rank to copy, and their checksum. The region is zero if it
// could not be prepared.
type ringSource struct {
	region dma.Region
	sum    uint32
}

// ring verifies a copy into every memory of the job, because the timed checks use only a few of them. Each rank copies
// from the previous rank's last GPU, or from its host memory if it has no GPU. ring is collective, and times nothing.
func (ck *checker) ring(ctx context.Context) (c Check, err error) {
	var (
		src      buffer
		offered  ringSource
		failures []string
	)
	defer func() { err = ck.release(ctx, err, &src) }()
	self, size := ck.rt.Rank(), min(ck.CopyBytes, ringBytes)
	own := append(ck.ranks.endpoints(self, pageable), ck.ranks.endpoints(self, onGPU)...)
	failed := src.alloc(ck.rt, own[len(own)-1], size)
	if failed == nil {
		offered.sum, failed = src.fillRandom(ctx)
	}
	if failed != nil {
		failures = append(failures, fmt.Sprintf("%v: %v", own[len(own)-1], failed))
	} else {
		offered.region = src.region
	}
	sources, err := runtime.AllGather(ctx, ck.rt.World(), offered)
	if err != nil {
		return c, err
	}
	if previous := sources[(self+len(sources)-1)%len(sources)]; previous.region != (dma.Region{}) {
		for _, at := range own {
			if failed := ck.fetch(ctx, at, previous); failed != nil {
				failures = append(failures, fmt.Sprintf("%v -> %v: %v", previous.region.Memory(), at, failed))
			}
		}
	}
	ofRank, err := runtime.AllGather(ctx, ck.rt.World(), failures)
	return ck.ranks.ringCheck(size, slices.Concat(ofRank...)), err
}

func (ck *checker) fetch(ctx context.Context, at endpoint, from ringSource) (err error) {
	var dst buffer
	defer func() { err = errors.Join(err, dst.free(ctx)) }()
	if err := dst.alloc(ck.rt, at, int(from.region.Bytes())); err != nil {
		return err
	}
	if err := ck.rt.Wait(ctx, ck.rt.Copy(ctx, dst.region, from.region)); err != nil {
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
	if len(failures) > 0 {
		return failedCheck(c.Name, failures)
	}
	memories := len(j)
	for _, r := range j {
		memories += len(r.GPUs)
	}
	c.Notes = linef("%s was copied to each memory of each rank, %d in all", format.Bytes(int64(size)), memories)
	return c
}

// failedCheck returns the result of a check that many ranks make at once.
func failedCheck(name string, failures []string) Check {
	if more := len(failures) - namedFailures; more > 0 {
		failures = append(failures[:namedFailures], fmt.Sprintf("and %d more", more))
	}
	return Check{Name: name, Status: Failed, Reason: strings.Join(failures, "; ")}
}
