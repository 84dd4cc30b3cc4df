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

// rootInfoBytes bounds rank 0's broadcast, which holds the secret and its addresses. It is PMI-1's limit too.
const rootInfoBytes = 1024

// A bootstrapChannel is a launcher's own means of communication, such as PMI. It carries only one message from
// rank 0, so that its cost is linear in the number of ranks.
type bootstrapChannel interface {
	// Broadcast returns the message that rank 0 passed to it. Every rank must call it.
	Broadcast(ctx context.Context, rootInfo string) (string, error)
	// WaitsFor describes what Broadcast waits for, as far as the channel can tell.
	WaitsFor() string
	// Finish tells the launcher that this rank may exit. A rank that exits without it counts as failed, and
	// most launchers then kill the other ranks.
	Finish() error
	// Abort asks the launcher to kill every rank now.
	Abort()
}

// A bootstrapLauncher is a rootLauncher that learns the secret and rank 0's addresses from a bootstrapChannel.
type bootstrapLauncher struct {
	*rootLauncher
	channel bootstrapChannel
	// token is SLUICE_TOKEN, which may be empty. It is appended to the secret, and never passes through the channel.
	token string
	// sockets is rank 0's listener, which is opened before the broadcast.
	sockets *transport.Sockets
	joined  atomic.Bool
	closed  atomic.Bool
}

func newBootstrapJob(origin string, rank, size int, c bootstrapChannel, getenv func(string) string) Job {
	l := &bootstrapLauncher{rootLauncher: newRootLauncher(rank, size, nil), channel: c, token: getenv(envToken)}
	l.abort = c.Abort
	return Job{Rank: rank, Size: size, Node: getenv(envNode), Origin: origin, MultiHost: size > 1, Launcher: l}
}

// Bootstrap runs the bootstrap broadcast, if the job has one, and must be called before the first Exchange.
// hosts are this rank's IP addresses, joined with commas.
func (j *Job) Bootstrap(ctx context.Context, hosts string) (err error) {
	l, ok := j.Launcher.(*bootstrapLauncher)
	if !ok {
		return nil
	}
	var rootInfo string
	if l.rank == 0 {
		l.sockets, err = tcp.Listen(hosts, j.Ports)
		if err != nil {
			return fmt.Errorf("listen for the other ranks: %w", err)
		}
		rootInfo = string(newSecret()) + "," + l.sockets.Addr()
	}
	progressOf(ctx).enterText(l.rank, "waiting for "+l.channel.WaitsFor())
	rootInfo, err = l.channel.Broadcast(ctx, rootInfo)
	if err != nil {
		return err
	}
	secret, addrs, ok := strings.Cut(rootInfo, ",")
	if !ok {
		return fmt.Errorf("%s did not pass on what rank 0 gave it", j.Origin)
	}
	j.Secret = []byte(secret + l.token)
	l.secret = j.Secret
	l.listening = true
	l.listen = func() (*transport.Sockets, error) { return l.sockets, nil }
	l.locate = func(context.Context) ([]string, error) { return strings.Split(addrs, ","), nil }
	return nil
}

func (l *bootstrapLauncher) Exchange(ctx context.Context, addrs []byte, outlives bool) ([][]byte, error) {
	allAddrs, err := l.rootLauncher.Exchange(ctx, addrs, outlives)
	l.joined.Store(err == nil)
	return allAddrs, err
}

func (l *bootstrapLauncher) Close() error {
	if l.closed.Swap(true) {
		return nil
	}
	_ = l.rootLauncher.Close()
	if l.sockets != nil {
		_ = l.sockets.Close()
	}
	if l.aborting.Load() || !l.joined.Load() {
		return nil
	}
	return l.channel.Finish()
}

// An AllGather is the function that an application passes to runtime.Rendezvous.
type AllGather = func(ctx context.Context, own, all []byte) error

// FromAllGather returns the Job of a rank whose bootstrap broadcast goes through the application's all-gather.
func FromAllGather(rank, size int, gather AllGather, getenv func(string) string) (Job, error) {
	if size < 1 || size > MaxRanks || rank < 0 || rank >= size || gather == nil {
		return Job{}, fmt.Errorf("option Rendezvous has rank %d of %d; it needs a size from 1 to %d, a rank below that, and an all-gather",
			rank, size, MaxRanks)
	}
	job := newBootstrapJob("the application's all-gather", rank, size, allGatherChannel{size: size, gather: gather}, getenv)
	job.Unsupervised = true
	if size == 1 {
		job.Notice = singletonNotice(getenv)
	}
	return job, nil
}

// singletonNotice returns a warning for a job of one rank if a launcher has started several processes, or else "".
func singletonNotice(getenv environ) string {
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

type allGatherChannel struct {
	size   int
	gather AllGather
}

func (g allGatherChannel) Broadcast(ctx context.Context, rootInfo string) (string, error) {
	own, all := make([]byte, rootInfoBytes), make([]byte, g.size*rootInfoBytes)
	copy(own, rootInfo)
	if err := g.gather(ctx, own, all); err != nil {
		return "", fmt.Errorf("the application's all-gather: %w", err)
	}
	return string(bytes.TrimRight(all[:rootInfoBytes], "\x00")), nil
}

func (allGatherChannel) WaitsFor() string {
	return "the application's all-gather, which does not say which rank has not called it"
}

func (allGatherChannel) Finish() error { return nil }

func (allGatherChannel) Abort() {}
