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

// A ring holds a rank's source and destination regions, and the next rank's destination region.
type ring struct {
	rt            *runtime.Runtime
	out, in, next dma.Region
}

func rankMain(program func(context.Context, *ring) error) int {
	ctx := context.Background()
	rt, err := runtime.Init(ctx, os.Args[2:])
	if err == nil {
		r := &ring{rt: rt}
		err = r.open(ctx)
		if err == nil {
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
	// A tile fits in a socket's buffer, so it is sent even if the receiver does not read.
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

// copyOnCue makes rank 0 copy to rank 1 after it reads a line of input. The ranks print the copy's state.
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

// starveUntilCue makes rank 0 copy to a second peer, which needs a second output buffer. Rank 0 then stays alive until
// its input ends.
func starveUntilCue(ctx context.Context, r *ring) error {
	inboxes, err := runtime.AllGather(ctx, r.rt.World(), r.in)
	if err == nil && r.rt.Rank() == 0 {
		err = r.rt.Wait(ctx, r.rt.Copy(ctx, inboxes[2], r.out, runtime.Label("tile")))
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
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
	// There is no event for a copy that stays pending, so wait briefly. On a slow machine this can miss a bug, but it
	// cannot fail wrongly.
	briefly, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	fmt.Println("pending:", errors.Is(r.rt.Wait(briefly, copied), context.DeadlineExceeded))
	return r.rt.Wait(ctx, copied)
}
