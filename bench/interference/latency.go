package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A probe is a copy that is timed many times.
type probe struct {
	label    string
	dst, src dma.Region
	path     dma.Path
	times    []time.Duration
}

func (p *probe) run(ctx context.Context, rt *runtime.Runtime) error {
	began := time.Now()
	err := rt.Wait(ctx, rt.Copy(ctx, p.dst, p.src, runtime.RecordPath(&p.path)))
	p.times = append(p.times, time.Since(began))
	return err
}

func (p *probe) String() string {
	slices.Sort(p.times)
	microseconds := func(percent int) float64 { return p.times[(len(p.times)-1)*percent/100].Seconds() * 1e6 }
	return fmt.Sprintf("%-42s %-7v %7d %10.1f %10.1f %10.1f\n", p.label, p.path, len(p.times), microseconds(50), microseconds(99), microseconds(100))
}

// measureLatencies times copies from own to a member's region and to an outsider's, while the job is idle and during
// one call of allReduce. It returns a table.
func measureLatencies(ctx context.Context, rt *runtime.Runtime, own, member, outsider dma.Region, allReduce func() error) (string, error) {
	small := func(label string, dst dma.Region) *probe {
		return &probe{label: "8 B to " + label, dst: dst.Rows(0, 2), src: own.Rows(0, 2)}
	}
	chunk := &probe{label: "a chunk to a member, idle", dst: member, src: own}
	idle := []*probe{small("a member, idle", member), small("the outsider, idle", outsider)}
	busy := []*probe{small("a member, during the all-reduce", member), small("the outsider, during the all-reduce", outsider)}

	// The first copy to a rank connects to it and maps its pages, so it is not counted.
	if err := rt.Wait(ctx, rt.Copy(ctx, member, own), rt.Copy(ctx, outsider, own)); err != nil {
		return "", err
	}
	// The copies are a millisecond apart, so that they take little CPU time from the all-reduce.
	during := func(work func() error, probes ...*probe) error {
		return repeatDuring(work, time.Millisecond, func() (err error) {
			for _, p := range probes {
				err = errors.Join(err, p.run(ctx, rt))
			}
			return err
		})
	}
	rest := func() error {
		time.Sleep(200 * time.Millisecond)
		return nil
	}
	if err := errors.Join(during(rest, chunk), during(rest, idle...), during(allReduce, busy...)); err != nil {
		return "", err
	}
	table := fmt.Sprintf("%-42s %-7s %7s %10s %10s %10s\n", "copy from rank 0", "path", "copies", "median us", "99% us", "worst us")
	for _, p := range slices.Concat([]*probe{chunk}, idle, busy) {
		table += p.String()
	}
	return table, nil
}
