package rendezvous

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/tcp"
)

// noteBytes bounds rank 0's note: a secret, and where it listens. PMI-1 allows no more.
const noteBytes = 1024

// A courier is a launcher's own channel. It carries one note, so that its cost grows only
// with the number of ranks.
type courier interface {
	// Broadcast returns the note that rank 0 gave. Every rank calls it.
	Broadcast(ctx context.Context, note string) (string, error)
	// Awaited says whom Broadcast waits for, as far as that is known.
	Awaited() string
	// Finish tells the launcher that this rank may end. One that ends without is taken
	// to have failed, and most launchers then end the others.
	Finish() error
	// Abort asks it to end every rank now.
	Abort()
}

// A handout is the Launcher of a job whose secret and root come by a courier.
type handout struct {
	*rooted
	courier courier
	// token is part of the secret that the courier does not see. It may be empty.
	token string
	// sockets is where rank 0 listens, from Introduce on.
	sockets *transport.Sockets
	met     atomic.Bool
	closed  atomic.Bool
	last    *lastResort
}

func handedOut(origin string, rank, size int, c courier, getenv func(string) string) Job {
	h := &handout{rooted: newRooted(rank, size, nil), courier: c, token: getenv(envToken), last: newLastResort(c.Abort)}
	return Job{Rank: rank, Size: size, Node: getenv(envNode), Origin: origin, Spread: size > 1, Launcher: h}
}

// Introduce must come before the first Exchange. Where the launcher hands out the secret,
// it waits for that. hosts are this rank's addresses, joined with commas.
func (j *Job) Introduce(ctx context.Context, hosts string) (err error) {
	h, isHandout := j.Launcher.(*handout)
	if !isHandout {
		return nil
	}
	var note string
	if h.rank == 0 {
		if h.sockets, err = tcp.Listen(hosts, j.Ports); err != nil {
			return fmt.Errorf("listen for the other ranks: %w", err)
		}
		note = string(newSecret()) + "," + h.sockets.Addr()
	}
	progressOf(ctx).note(h.rank, "waiting for "+h.courier.Awaited())
	if note, err = h.courier.Broadcast(ctx, note); err != nil {
		return err
	}
	secret, addrs, ok := strings.Cut(note, ",")
	if !ok {
		return fmt.Errorf("%s did not pass on what rank 0 gave it", j.Origin)
	}
	j.Secret = []byte(secret + h.token)
	h.secret, h.listening = j.Secret, true
	h.listen = func() (*transport.Sockets, error) { return h.sockets, nil }
	h.locate = func(context.Context) ([]string, error) { return strings.Split(addrs, ","), nil }
	return nil
}

func (h *handout) Exchange(ctx context.Context, card []byte, outlives bool) ([][]byte, error) {
	cards, err := h.rooted.Exchange(ctx, card, outlives)
	h.met.Store(err == nil)
	return cards, err
}

func (h *handout) Verdict(culprits []int, fatal bool) { h.last.verdict(culprits, fatal) }

func (h *handout) Close() error {
	if h.closed.Swap(true) {
		return nil
	}
	_ = h.rooted.Close()
	if h.sockets != nil {
		_ = h.sockets.Close()
	}
	if h.last.close() || !h.met.Load() {
		return nil
	}
	return h.courier.Finish()
}

// An AllGather is an application's own: see runtime.Rendezvous.
type AllGather = func(ctx context.Context, own, all []byte) error

// Gathered returns a rank's part in a job that the application brings together.
func Gathered(rank, size int, gather AllGather, getenv func(string) string) (Job, error) {
	if size < 1 || size > MaxRanks || rank < 0 || rank >= size || gather == nil {
		return Job{}, fmt.Errorf("option Rendezvous has rank %d of %d; it needs a size from 1 to %d, a rank below that, and an all-gather",
			rank, size, MaxRanks)
	}
	job := handedOut("the application's all-gather", rank, size, gatherer{size: size, gather: gather}, getenv)
	if size == 1 {
		job.Notice = unexpectedlyAlone(getenv)
	}
	return job, nil
}

// unexpectedlyAlone is the notice for a job of one rank, if a launcher has started several processes.
func unexpectedlyAlone(getenv environ) string {
	kind := recognize(getenv)
	if kind == nil {
		return ""
	}
	variable := cmp.Or(kind.size, envSize)
	if started, _ := strconv.Atoi(getenv(variable)); started < 2 {
		return ""
	}
	return fmt.Sprintf("this process runs alone, since the option Rendezvous has a size of 1, although its launcher has set %s=%s; "+
		"if the size is MPI's, start the program with that MPI's own launcher", variable, getenv(variable))
}

type gatherer struct {
	size   int
	gather AllGather
}

func (g gatherer) Broadcast(ctx context.Context, note string) (string, error) {
	own, all := make([]byte, noteBytes), make([]byte, g.size*noteBytes)
	copy(own, note)
	if err := g.gather(ctx, own, all); err != nil {
		return "", fmt.Errorf("the application's all-gather: %w", err)
	}
	return string(bytes.TrimRight(all[:noteBytes], "\x00")), nil
}

func (gatherer) Awaited() string {
	return "the application's all-gather, which does not say which rank has not called it"
}

func (gatherer) Finish() error { return nil }

func (gatherer) Abort() {}
