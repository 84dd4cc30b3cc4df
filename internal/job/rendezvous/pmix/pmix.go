// Package pmix talks to Open MPI's mpirun and to srun --mpi=pmix, through the PMIx client library. It loads the
// library at run time, and only under such a launcher.
//
// pmix.go has the client, library_cgo.go the calls into the library, and abi.h their declarations.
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
	// retryPause is the time between look-ups of a key, for a server that does not wait until the key is set.
	retryPause = 50 * time.Millisecond
	// finishTimeout bounds Finish and Abort.
	finishTimeout = 10 * time.Second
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

// Broadcast returns rank 0's message. It uses no fence, because a fence that hangs cannot name the missing rank.
func (c *Client) Broadcast(ctx context.Context, message string) (string, error) {
	var got string
	err := await(ctx, func() (err error) {
		if c.Rank == 0 {
			got = message
			return put(c.key, message)
		}
		for {
			got, err = getFromRoot(c.key)
			if !errors.Is(err, errNotYet) || ctx.Err() != nil {
				return err
			}
			time.Sleep(retryPause)
		}
	})
	switch {
	case err == nil:
		return got, nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("rank 0 did not join the job: %w", ctx.Err())
	}
	return "", err
}

// WaitsFor describes what Broadcast waits for.
func (c *Client) WaitsFor() string {
	if c.Rank == 0 {
		return "the PMIx server to take this rank's addresses"
	}
	return "rank 0 to call Init, and send its addresses through PMIx"
}

// Finish tells the launcher that this rank may exit.
func (*Client) Finish() error { return awaitWithTimeout(finalize) }

// Abort asks the launcher to kill every rank.
func (*Client) Abort() {
	_ = awaitWithTimeout(func() error {
		abort(watchdog.ExitStatus)
		return nil
	})
}

func awaitWithTimeout(call func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), finishTimeout)
	defer cancel()
	return await(ctx, call)
}

// await runs call on a goroutine. If ctx ends first, it leaves the call running, since no PMIx call can be
// interrupted.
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
