package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// rankPrograms are applications for "sluice run", named by their first argument.
// Each starts once its rank has copied to the next, so that the links are open.
var rankPrograms = map[string]func(context.Context, *ring) error{
	"panic-on-rank-1": panicOnRankOne,
	"copy-on-cue":     copyOnCue,
	"skip-close":      skipClose,
	"miss-barrier":    missBarrier,
	"keep-worker":     keepWorker,
	"forget-for-many": forgetForMany,
	"compute":         computeOnRankOne,
	"print-nothing":   func(context.Context, *ring) error { return nil },
	"rest":            rest,
	"starve":          starveUntilCue,
}

// A ring is a rank's regions, and the next rank's inbox.
type ring struct {
	rt            *runtime.Runtime
	out, in, next dma.Region
}

func rankMain(program func(context.Context, *ring) error) int {
	ctx := context.Background()
	rt, err := runtime.Init(ctx, os.Args[2:])
	if err == nil {
		r := &ring{rt: rt}
		if err = r.open(ctx); err == nil {
			if os.Args[1] != "print-nothing" {
				fmt.Printf("rank %d is process %d\n", rt.Rank(), os.Getpid())
			}
			err = program(ctx, r)
		}
		err = errors.Join(err, rt.Close())
	}
	return exitStatus(err)
}

func (r *ring) open(ctx context.Context) error {
	var errOut, errIn error
	// A tile fits in a socket's buffer, so its bytes leave whether or not they are read.
	r.out, errOut = runtime.Alloc[float64](r.rt, r.rt.HostMemory(), 30, 30)
	r.in, errIn = runtime.Alloc[float64](r.rt, r.rt.HostMemory(), 30, 30)
	inboxes, err := runtime.AllGather(ctx, r.rt.World(), r.in)
	if err := errors.Join(errOut, errIn, err); err != nil {
		return err
	}
	r.next = inboxes[(r.rt.Rank()+1)%r.rt.Size()]
	return r.step(ctx)
}

func (r *ring) step(ctx context.Context) error {
	if err := r.rt.Wait(ctx, r.rt.Copy(ctx, r.next, r.out)); err != nil {
		return err
	}
	return r.rt.World().Barrier(ctx)
}

// copyOnCue has rank 0 copy to rank 1 after a line of input, and say how it goes.
func copyOnCue(ctx context.Context, r *ring) error {
	want := make([]float64, 30*30)
	for cell := range want {
		want[cell] = float64(cell + 1)
	}
	if r.rt.Rank() == 0 {
		if err := sendOnCue(ctx, r, want); err != nil {
			return err
		}
	}
	if err := r.rt.World().Barrier(ctx); err != nil || r.rt.Rank() != 1 {
		return err
	}
	got, err := runtime.Slice[float64](r.rt, r.in)
	fmt.Println("intact:", slices.Equal(got, want))
	return err
}

// starveUntilCue has rank 0 copy to one rank more than it has so far, and stay until the
// end of its input.
func starveUntilCue(ctx context.Context, r *ring) error {
	inboxes, err := runtime.AllGather(ctx, r.rt.World(), r.in)
	if err == nil && r.rt.Rank() == 0 {
		err = r.rt.Wait(ctx, r.rt.Copy(ctx, inboxes[2], r.out, runtime.Label("tile")))
		_, _ = io.Copy(io.Discard, os.Stdin) // An error is as good as the end.
	}
	return err
}

func sendOnCue(ctx context.Context, r *ring, data []float64) error {
	cells, err := runtime.Slice[float64](r.rt, r.out)
	if err != nil {
		return err
	}
	copy(cells, data)
	if _, err := bufio.NewReader(os.Stdin).ReadString('\n'); err != nil {
		return err
	}
	copied := r.rt.Copy(ctx, r.next, r.out)
	// Nothing announces that a copy has not completed. A slow machine can only make
	// this wait miss a fault, never invent one.
	briefly, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	fmt.Println("pending:", errors.Is(r.rt.Wait(briefly, copied), context.DeadlineExceeded))
	return r.rt.Wait(ctx, copied)
}
