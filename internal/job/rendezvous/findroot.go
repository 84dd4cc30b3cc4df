package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

// lookUpPause lies between two look-ups of rank 0's name.
const lookUpPause = 500 * time.Millisecond

// A rootSearch connects one rank to rank 0, and can say at any moment how far it has come.
//
// Ranks start in any order, so it keeps trying. A name is looked up apart from the tries to
// connect, whose time limit would starve a slow resolver, and again and again, since it may
// not resolve yet or may still lead to an earlier job's host.
type rootSearch struct {
	*rooted
	// targets are where rank 0 may be, as host:port. If the host is a name, they all share it.
	targets []string
	key     *auth.Key
	// fail ends the search with an error.
	fail context.CancelCauseFunc

	mu sync.Mutex
	// lookUp is how the name's look-up stands, until it has given an address.
	lookUp string
	tries  []*try
}

// A try is how one address stands. The search's mutex guards all but addr.
type try struct {
	addr string
	conn net.Conn // Set while the secret is being proved.
	err  error    // Why the latest attempt failed.
	// stalled describes a connection that stood still until it broke. Rank 0 may give up first,
	// and the refusals that follow would hide the cause.
	stalled string
}

// A triedConn carries its try from connect to prove.
type triedConn struct {
	net.Conn
	try *try
}

// An otherSecret is the failure of a rank to prove its secret to a server that has another.
type otherSecret struct{ rank int }

func (o otherSecret) Error() string {
	return fmt.Sprintf("it is of another job, or its %s differs from rank %d's; give every rank the same", envToken, o.rank)
}

func (r *rooted) dial(ctx context.Context) (net.Conn, error) {
	progressOf(ctx).note(r.rank, "resolving the name of rank 0's node")
	targets, err := r.locate(ctx)
	if err != nil {
		return nil, err
	}
	s := &rootSearch{rooted: r, targets: targets, key: auth.NewKey(r.secret)}
	progressOf(ctx).enter(r.rank, func() (string, bool) { return s.failure().Error(), warnsAlone(r.rank) })

	// The kernel must be asked about the connections before the end of the search closes them.
	searching, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	s.fail = fail
	defer context.AfterFunc(ctx, func() { fail(s.failure()) })()
	var resolver sync.WaitGroup
	defer resolver.Wait()
	defer fail(nil)

	found := make(chan []string, 1)
	if name, isName := s.name(); isName {
		s.setLookUp("resolving " + name + ": no answer yet")
		resolver.Go(func() { s.resolve(searching, name, found) })
	} else {
		found <- targets
	}
	return s.run(searching, found)
}

func (s *rootSearch) name() (host string, isName bool) {
	host, _, _ = net.SplitHostPort(s.targets[0])
	_, err := netip.ParseAddr(host)
	return host, err != nil
}

// resolve sends all the addresses known so far whenever a look-up adds one, until ctx ends.
func (s *rootSearch) resolve(ctx context.Context, name string, found chan<- []string) {
	var known []string
	for ctx.Err() == nil {
		// Unlike LookupHost, this returns as soon as ctx ends.
		hosts, err := net.DefaultResolver.LookupIPAddr(ctx, name)
		var fresh []string
		for _, target := range s.targets {
			_, port, _ := net.SplitHostPort(target)
			for _, host := range hosts {
				if addr := net.JoinHostPort(host.String(), port); !slices.Contains(known, addr) && !slices.Contains(fresh, addr) {
					fresh = append(fresh, addr)
				}
			}
		}
		if known = append(fresh, known...); len(fresh) > 0 {
			s.setLookUp("")
			select {
			case found <- known:
			case <-ctx.Done():
			}
		} else if known == nil && ctx.Err() == nil {
			s.setLookUp(fmt.Sprintf("resolving %s: %v", name, transport.ExplainShortage(err)))
		}
		select {
		case <-time.After(lookUpPause):
		case <-ctx.Done():
		}
	}
}

// run tries the addresses that were found last, and starts over when there are more.
func (s *rootSearch) run(ctx context.Context, found <-chan []string) (net.Conn, error) {
	var addrs []string
	select {
	case addrs = <-found:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		var (
			more    []string
			watcher sync.WaitGroup
		)
		round, end := context.WithCancel(ctx)
		watcher.Go(func() {
			select {
			case more = <-found:
				end()
			case <-round.Done():
			}
		})
		conn, _, errs := transport.Search{Connect: s.connect, Prove: s.prove, Retry: s.retries}.Run(round, addrs)
		end()
		watcher.Wait()
		if errs == nil {
			return conn.(net.Conn), nil
		}
		if addrs = more; addrs == nil {
			s.fail(s.failure())
		}
	}
	return nil, context.Cause(ctx)
}

func (s *rootSearch) connect(ctx context.Context, addr string) (transport.Stream, error) {
	t := s.tryOf(addr)
	conn, err := transport.Connect(ctx, "tcp", addr)
	if err == nil || ctx.Err() == nil {
		s.record(t, conn, err)
	}
	return triedConn{conn, t}, err
}

func (s *rootSearch) prove(stream transport.Stream) (transport.Stream, error) {
	c, began := stream.(triedConn), time.Now()
	sealed, err := s.key.Seal(c.Conn, magic, true)
	if err == nil {
		err = clientHandshake(sealed, s.secret, newPreface(s.rank, s.size))
	}
	otherJob := errors.Is(err, auth.ErrOtherSecret)
	if otherJob {
		err = otherSecret{s.rank}
	}
	if lasted := time.Since(began); isServerBusy(err) && lasted > patience {
		s.recordStall(c, lasted)
	}
	if err != nil {
		s.record(c.try, nil, fmt.Errorf("proving the secret to %s: %w", c.try.addr, err))
	}
	// The other addresses of the one host and port would only refuse until the time is up.
	if otherJob && len(s.targets) == 1 || errors.As(err, new(refusal)) {
		s.fail(s.failure())
	}
	return sealed, err
}

// retries takes it that another job may yet give its port up to a rank 0 that has not begun to listen.
func (s *rootSearch) retries(err error) bool {
	notYet := errors.Is(err, transport.ErrRefused) || errors.As(err, new(otherSecret))
	return transport.Unreachable(err) || isServerBusy(err) || !s.listening && notYet
}

func (s *rootSearch) tryOf(addr string) *try {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.IndexFunc(s.tries, func(t *try) bool { return t.addr == addr }); at >= 0 {
		return s.tries[at]
	}
	s.tries = append(s.tries, &try{addr: addr})
	return s.tries[len(s.tries)-1]
}

func (s *rootSearch) record(t *try, conn net.Conn, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.conn, t.err = conn, err
}

func (s *rootSearch) recordStall(c triedConn, lasted time.Duration) {
	text := fmt.Sprintf("before that, proving the secret to %s: no answer for %v%v", c.try.addr, lasted.Round(time.Second), tcpStateOf(c.Conn))
	s.mu.Lock()
	defer s.mu.Unlock()
	c.try.stalled = text
}

func (s *rootSearch) setLookUp(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookUp = text
}

// failure says why rank 0 has not been reached so far.
func (s *rootSearch) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var steps []string
	if s.lookUp != "" {
		steps = append(steps, s.lookUp)
	}
	for _, t := range s.tries {
		steps = append(steps, t.String())
		if t.stalled != "" && t.conn == nil {
			steps = append(steps, t.stalled)
		}
	}
	return fmt.Errorf("cannot meet rank 0 at %s (%s)", s.targets[0], strings.Join(steps, "; "))
}

func (t *try) String() string {
	var (
		timeout net.Error
		failed  *net.OpError
	)
	switch {
	case t.conn != nil:
		return fmt.Sprintf("proving the secret to %s: no answer%v", t.addr, tcpStateOf(t.conn))
	case errors.Is(t.err, transport.ErrRefused):
		return fmt.Sprintf("connecting to %s: %v", t.addr, transport.ErrRefused)
	case t.err == nil, errors.As(t.err, &timeout) && timeout.Timeout():
		return fmt.Sprintf("connecting to %s: no answer", t.addr)
	case errors.As(t.err, &failed) && failed.Op == "dial":
		return fmt.Sprintf("connecting to %s: %v", t.addr, transport.ExplainShortage(failed.Err))
	}
	return t.err.Error()
}
