// Package pmix talks to Open MPI's mpirun and to srun --mpi=pmix, through the PMIx client
// library. That is loaded at run time, and only under such a launcher.
package pmix

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/watchdog"
)

const (
	libraryName = "libpmix.so.2"
	// askAgainPause is for a server that will not wait for a key itself.
	askAgainPause = 50 * time.Millisecond
	// partingTime bounds the last words to a launcher.
	partingTime = 10 * time.Second
)

var (
	errNotYet = errors.New("it has not been set")

	loaded = sync.OnceValue(load)
	// jobs numbers this process's jobs, so that each has a key of its own.
	jobs atomic.Int64
)

// A Client is a rank's connection to its launcher.
type Client struct {
	Rank, Size int
	key        string
}

// Open connects to the launcher that the environment names.
func Open(ctx context.Context) (*Client, error) {
	c := &Client{key: "sluice.root." + strconv.FormatInt(jobs.Add(1), 10)}
	err := loaded()
	if err == nil {
		err = await(ctx, func() (err error) {
			c.Rank, c.Size, err = initialize()
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("a launcher that speaks PMIx started this process, but cannot be reached: %w", err)
	}
	return c, nil
}

// Broadcast returns rank 0's note. It does without a fence, which could not say whom it waits for.
func (c *Client) Broadcast(ctx context.Context, note string) (string, error) {
	var got string
	err := await(ctx, func() (err error) {
		if c.Rank == 0 {
			got = note
			return put(c.key, note)
		}
		for got, err = getFromRoot(c.key); errors.Is(err, errNotYet) && ctx.Err() == nil; got, err = getFromRoot(c.key) {
			time.Sleep(askAgainPause)
		}
		return err
	})
	switch {
	case err == nil:
		return got, nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("rank 0 did not join the job: %w", ctx.Err())
	}
	return "", err
}

// Awaited says whom Broadcast waits for.
func (c *Client) Awaited() string {
	if c.Rank == 0 {
		return "the PMIx server to take this rank's addresses"
	}
	return "rank 0 to call Init, and send its addresses through PMIx"
}

// Finish says that this rank may end.
func (*Client) Finish() error { return part(finalize) }

// Abort asks the launcher to end every rank.
func (*Client) Abort() {
	_ = part(func() error {
		abort(watchdog.ExitStatus)
		return nil
	})
}

func part(call func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), partingTime)
	defer cancel()
	return await(ctx, call)
}

// await leaves a call behind when ctx ends, since none of the library's can be interrupted.
func await(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the PMIx server does not answer: %w", ctx.Err())
	}
}
