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

// lookUpPause is the time between two DNS look-ups of rank 0's host.
const lookUpPause = 500 * time.Millisecond

// A rootSearch connects one rank to rank 0, and can describe its progress at any moment.
//
// Ranks start in any order, so it keeps retrying. A separate goroutine resolves a host name, because the time limit of
// a connection attempt is too short for a slow resolver. That goroutine repeats the look-up, because the name may not
// resolve yet, or may still resolve to an earlier job's host.
type rootSearch struct {
	*rootLauncher
	// targets lists where rank 0 may be, as host:port. If the host is a name, it is the same in all of them.
	targets []string
	key     *auth.Key
	// fail ends the search with an error.
	fail context.CancelCauseFunc

	mu sync.Mutex
	// lookUp describes the state of the DNS look-up. It is empty once that has returned an address.
	lookUp   string
	attempts []*attempt
}

// An attempt is the state of the connection attempts to one address. The search's mutex guards every field but addr.
type attempt struct {
	addr string
	conn net.Conn // It is set during the handshake.
	err  error    // Why the latest attempt failed.
	// stalled describes an earlier connection that hung until it broke. It is kept because rank 0 may time out
	// first, and the refused connections that follow would hide the real cause.
	stalled string
}

// An attemptConn passes its attempt from connect to prove.
type attemptConn struct {
	net.Conn
	attempt *attempt
}

// An otherSecretError means that the Server has a different secret from this rank's.
type otherSecretError struct{ rank int }

func (o otherSecretError) Error() string {
	return fmt.Sprintf("it is of another job, or its %s differs from rank %d's; give every rank the same", envToken, o.rank)
}

func (r *rootLauncher) dial(ctx context.Context) (net.Conn, error) {
	progressOf(ctx).enterText(r.rank, "resolving the name of rank 0's node")
	targets, err := r.locate(ctx)
	if err != nil {
		return nil, err
	}
	s := &rootSearch{rootLauncher: r, targets: targets, key: auth.NewKey(r.secret)}
	progressOf(ctx).enter(r.rank, func() (string, bool) { return s.failure().Error(), warnsByDefault(r.rank) })

	// Cancelling the search closes its connections, so when ctx ends, s.failure must read their TCP state first.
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

// resolve looks the name up until ctx ends. Whenever it finds a new address, it sends all the known ones,
// newest first.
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
		known = append(fresh, known...)
		if len(fresh) > 0 {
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

// run tries the latest list of addresses, and starts over when a new list arrives.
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
		conn, _, errs := transport.Search{Connect: s.connect, Prove: s.prove, Retry: s.shouldRetry}.Run(round, addrs)
		end()
		watcher.Wait()
		if errs == nil {
			return conn.(net.Conn), nil
		}
		addrs = more
		if addrs == nil {
			s.fail(s.failure())
		}
	}
	return nil, context.Cause(ctx)
}

func (s *rootSearch) connect(ctx context.Context, addr string) (transport.Stream, error) {
	t := s.attemptAt(addr)
	conn, err := transport.Connect(ctx, "tcp", addr)
	if err == nil || ctx.Err() == nil {
		s.record(t, conn, err)
	}
	return attemptConn{conn, t}, err
}

func (s *rootSearch) prove(stream transport.Stream) (transport.Stream, error) {
	c, began := stream.(attemptConn), time.Now()
	encrypted, err := s.key.Encrypt(c.Conn, magic, true)
	if err == nil {
		err = clientHandshake(encrypted, s.secret, newPreface(s.rank, s.size))
	}
	otherJob := errors.Is(err, auth.ErrOtherSecret)
	if otherJob {
		err = otherSecretError{s.rank}
	}
	if lasted := time.Since(began); isServerBusy(err) && lasted > replyTimeout {
		s.recordStall(c, lasted)
	}
	if err != nil {
		s.record(c.attempt, nil, fmt.Errorf("proving the secret to %s: %w", c.attempt.addr, err))
	}
	// Give up if the Server refused this rank, or if another job holds the only possible port. That host's
	// other addresses would only fail until the time is up.
	if otherJob && len(s.targets) == 1 || errors.As(err, new(refusal)) {
		s.fail(s.failure())
	}
	return encrypted, err
}

// shouldRetry reports whether to try an address again. While rank 0 may not be listening yet, that includes a
// refused connection, and a port that another job holds and may still release.
func (s *rootSearch) shouldRetry(err error) bool {
	notYet := errors.Is(err, transport.ErrRefused) || errors.As(err, new(otherSecretError))
	return transport.Unreachable(err) || isServerBusy(err) || !s.listening && notYet
}

func (s *rootSearch) attemptAt(addr string) *attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.IndexFunc(s.attempts, func(t *attempt) bool { return t.addr == addr }); at >= 0 {
		return s.attempts[at]
	}
	s.attempts = append(s.attempts, &attempt{addr: addr})
	return s.attempts[len(s.attempts)-1]
}

func (s *rootSearch) record(t *attempt, conn net.Conn, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.conn, t.err = conn, err
}

func (s *rootSearch) recordStall(c attemptConn, lasted time.Duration) {
	text := fmt.Sprintf("before that, proving the secret to %s: no answer for %v%v", c.attempt.addr, lasted.Round(time.Second), tcpStateOf(c.Conn))
	s.mu.Lock()
	defer s.mu.Unlock()
	c.attempt.stalled = text
}

func (s *rootSearch) setLookUp(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookUp = text
}

// failure returns an error that says why rank 0 has not been reached so far.
func (s *rootSearch) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var steps []string
	if s.lookUp != "" {
		steps = append(steps, s.lookUp)
	}
	for _, t := range s.attempts {
		steps = append(steps, t.String())
		if t.stalled != "" && t.conn == nil {
			steps = append(steps, t.stalled)
		}
	}
	return fmt.Errorf("cannot reach rank 0 at %s (%s)", s.targets[0], strings.Join(steps, "; "))
}

func (t *attempt) String() string {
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
