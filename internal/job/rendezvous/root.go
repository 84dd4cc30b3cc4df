package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

// A rooted Launcher has the ranks meet at a Server that rank 0 runs. The Server and the
// connections to it last for one Exchange, so an idle job holds none of them.
type rooted struct {
	rank, size int
	secret     []byte
	// listen is for rank 0, and locate tells the others where it may be.
	listen func() (*transport.Sockets, error)
	locate func(context.Context) ([]string, error)
	// listening is set if rank 0 is known to have begun to listen.
	listening bool

	life context.Context // Close ends it, and with it any Exchange.
	end  context.CancelFunc
	// busy counts each Exchange, until its Server has gone too.
	busy sync.WaitGroup
}

func newRooted(rank, size int, secret []byte) *rooted {
	r := &rooted{rank: rank, size: size, secret: secret}
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

// meet makes the job one whose rank 0 listens at own, on the first of the ports that is
// free, and is found by the others at host.
func (j *Job) meet(host func(context.Context) (string, error), own string, ports *rootPorts) {
	r := newRooted(j.Rank, j.Size, j.Secret)
	r.listen = func() (sockets *transport.Sockets, err error) {
		for _, port := range ports.candidates {
			sockets, err = transport.Listen("tcp", net.JoinHostPort(own, strconv.Itoa(port)))
			if errors.Is(err, syscall.EADDRNOTAVAIL) {
				// The others come through a translation of addresses.
				sockets, err = transport.Listen("tcp", ":"+strconv.Itoa(port))
			}
			if !errors.Is(err, syscall.EADDRINUSE) {
				return sockets, err
			}
		}
		return nil, fmt.Errorf("%w; give every rank a %s with a free port", err, envRoot)
	}
	r.locate = func(ctx context.Context) (addrs []string, err error) {
		name, err := host(ctx)
		for _, port := range ports.candidates {
			addrs = append(addrs, net.JoinHostPort(name, strconv.Itoa(port)))
		}
		return addrs, err
	}
	j.Launcher, j.root = r, ports
}

// ownHost returns where rank 0 listens to be found at host: everywhere for a name, which
// often means loopback on the machine that bears it.
func ownHost(host string) string {
	if _, err := netip.ParseAddr(host); err == nil || isLoopback(host) {
		return host
	}
	return ""
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func (r *rooted) Exchange(ctx context.Context, card []byte, outlives bool) ([][]byte, error) {
	r.busy.Add(1)
	defer r.busy.Done()
	var meeting Launcher = newClient("rank 0", r.dial, r.rank, r.size)
	if r.rank == 0 {
		sockets, err := r.listen()
		if err != nil {
			return nil, fmt.Errorf("listen for the other ranks: %w", err)
		}
		s := newServer(sockets, r.size, 1, r.secret, auth.NewKey(r.secret))
		meeting = &local{meeting: s.meeting, callers: s.describeCallers}
		defer r.retire(s)
	}
	leave := func() { _ = meeting.Close() }
	defer leave()
	defer context.AfterFunc(r.life, leave)()
	return meeting.Exchange(ctx, card, outlives)
}

// retire frees the port at once, and lets each rank take its answer and hang up.
func (r *rooted) retire(s *Server) {
	_ = s.stopAccepting()
	r.busy.Go(func() {
		served := make(chan struct{})
		r.busy.Go(func() {
			s.serving.Wait()
			close(served)
		})
		select {
		case <-served:
			return
		case <-r.life.Done():
		}
		select {
		case <-served:
		case <-time.After(patience):
			s.hangUp()
		}
	})
}

func (*rooted) Verdict([]int, bool) {}

func (*rooted) Fate(int) (string, bool) { return "", false }

func (r *rooted) Close() error {
	r.end()
	r.busy.Wait()
	return nil
}

// abortDelay lets the launcher pass the report on first: MPICH drops the output that it has
// not read yet. It is less than a verdict leaves a rank to live.
const abortDelay = time.Second

// A lastResort has the launcher end a job in which some rank cannot end itself. Slurm
// would otherwise wait for a stopped rank until the job's time is up.
type lastResort struct {
	abort   func()
	needed  atomic.Bool
	aborted chan struct{}
}

func newLastResort(abort func()) *lastResort {
	return &lastResort{abort: abort, aborted: make(chan struct{})}
}

func (l *lastResort) verdict(stalled []int, fatal bool) {
	if fatal && len(stalled) > 0 && !l.needed.Swap(true) {
		time.AfterFunc(abortDelay, func() {
			defer close(l.aborted)
			l.abort()
		})
	}
}

// close keeps the process from ending before an abort that is due, and reports whether one was.
func (l *lastResort) close() bool {
	needed := l.needed.Load()
	if needed {
		<-l.aborted
	}
	return needed
}
