package rendezvous

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

const (
	// spareDescriptors exceeds the number of descriptors that a rank has open besides the Server's connections.
	spareDescriptors = 128
	// acceptPause keeps the Server from spinning while Accept fails.
	acceptPause = 5 * time.Millisecond
)

// A JobState is what the ranks have sent to the launcher so far. It is not the watchdog's report.
type JobState struct {
	Job     string // The ID of the job that started last, or "".
	Verdict bool   // Some rank's watchdog has given a verdict.
	Fatal   bool   // Some verdict ends the job.
	Exiting int    // The number of ranks that have reported that they will exit because of it.
	Ranks   []RankState
	// Evidence has an element for each of the latest jobs that had a verdict, oldest first. The elements never
	// change.
	Evidence []Evidence
}

// A RankState is the part of a JobState that is about one rank.
type RankState struct {
	PID              int  // The process that last joined as this rank, which may be under a wrapper; 0 if none has.
	SurvivesPeerLoss bool // It means to keep running when a peer dies, as given to its last Exchange.
	Culprit          bool // A verdict has removed it from the job, and it has not finished Close since.
	Unclosed         int  // Its successful calls of Init, less its finished calls of Close.
	// Grace is its -wd:grace, or 0 until Init has succeeded.
	Grace time.Duration
}

// A Server runs the rendezvous, in `sluice run` or at rank 0, and collects what the ranks report. It is safe
// for concurrent use, and no method waits for a rank.
type Server struct {
	size, nodes int
	secret      []byte
	listener    *transport.Sockets
	// key is for TLS. It is set if the ranks connect over TCP, which they do if this Server is at rank 0.
	key       *auth.Key
	pending   transport.PendingConns[*serverConn]
	round     *roundState
	changed   chan struct{}
	accepting sync.WaitGroup
	serving   sync.WaitGroup

	mu            sync.Mutex
	authenticated map[*serverConn]struct{}
	// unjoined has every connection, authenticated or not, that has not sent its addresses.
	unjoined map[*serverConn]struct{}
	exits    []byte    // A kindExit frame for each rank that has exited. It only grows.
	closed   []bool    // By rank: its latest Init has been followed by a Close.
	exiting  []bool    // By rank: it is counted in report.Exiting, once however often a script restarts it.
	joinedAt time.Time // When a rank last joined.
	report   JobState
}

// Listen starts the Server of a new job, with a new address and secret. size must be from 1 to MaxRanks.
func Listen(size, nodes int) (*Server, error) {
	listener, err := transport.Listen("unix", addressPrefix+rand.Text())
	if err != nil {
		return nil, fmt.Errorf("opening the launcher's socket: %w", err)
	}
	return newServer(listener, size, nodes, newSecret(), nil), nil
}

func newServer(listener *transport.Sockets, size, nodes int, secret []byte, key *auth.Key) *Server {
	s := &Server{
		size: size, nodes: nodes,
		secret: secret, key: key,
		listener:      listener,
		round:         newRoundState(size),
		changed:       make(chan struct{}, 1),
		authenticated: map[*serverConn]struct{}{},
		unjoined:      map[*serverConn]struct{}{},
		closed:        make([]bool, size),
		exiting:       make([]bool, size),
		report:        JobState{Ranks: make([]RankState, size)},
	}
	s.accepting.Go(s.accept)
	return s
}

// Env returns the variables that make a process the given rank. It includes those that are empty, so that a job
// started inside another job inherits nothing from it.
func (s *Server) Env(rank int) []string {
	return []string{
		envRank + "=" + strconv.Itoa(rank),
		envSize + "=" + strconv.Itoa(s.size),
		envNode + "=" + nodeName(rank, s.size, s.nodes),
		envToken + "=" + string(s.secret),
		envLauncher + "=" + s.listener.Addr(),
		envRoot + "=",
	}
}

// RankExited tells the ranks how one of them ended, in words such as "exited with status 3". Call it once for
// each rank, in the order in which they exit.
func (s *Server) RankExited(rank int, reason string) {
	s.mu.Lock()
	s.exits = appendFrame(s.exits, kindExit, encodeExit(rank, reason))
	for c := range s.authenticated {
		trySend(c.moreExits, struct{}{})
	}
	s.mu.Unlock()
	s.round.rankExited(rank, reason)
}

// Absent names the ranks that other ranks are waiting for in Init, or returns "". It also returns how long ago
// a rank last joined.
func (s *Server) Absent() (ranks string, sinceLastJoin time.Duration) {
	ranks = s.round.awaited()
	s.mu.Lock()
	defer s.mu.Unlock()
	return ranks, time.Since(s.joinedAt)
}

// Changed returns a channel that receives a value when a verdict arrives or a culprit finishes Close.
func (s *Server) Changed() <-chan struct{} { return s.changed }

// State returns a copy of what the ranks have reported. After Close, it includes everything that they sent.
func (s *Server) State() JobState {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := s.report
	report.Ranks = slices.Clone(report.Ranks)
	return report
}

// Close reads what the ranks have already sent, and then closes their connections.
func (s *Server) Close() error {
	err := s.stopAccepting()
	s.shutdownConns()
	s.serving.Wait()
	return err
}

func (s *Server) stopAccepting() error {
	err := s.listener.Close()
	s.accepting.Wait()
	s.evictPending(0)
	return err
}

func (s *Server) shutdownConns() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.authenticated {
		c.shutdown()
	}
}

// accept limits the number of pending connections, which are those not yet authenticated, by evicting the oldest. A
// timeout would also drop a rank that was merely suspended.
func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// The process is out of descriptors or memory, which pending connections may be holding.
			time.Sleep(acceptPause)
			evicted := s.evictPending(0)
			if evicted == 0 && transport.OutOfDescriptors(err) {
				s.checkDescriptorLimit()
			}
			continue
		}
		c := newServerConn(s, conn.(socket))
		s.mu.Lock()
		s.unjoined[c] = struct{}{}
		s.mu.Unlock()
		s.pending.Enter(c)
		s.evictPending(transport.MaxPendingConns(s.size))
		s.serving.Go(c.serve)
	}
}

func (s *Server) evictPending(keep int) int {
	evicted := s.pending.Evict(keep)
	for _, c := range evicted {
		c.shutdown()
	}
	return len(evicted)
}

// checkDescriptorLimit fails the round if the limit is too low for every rank to be connected at once.
func (s *Server) checkDescriptorLimit() {
	if limit := transport.DescriptorLimit(); limit < uint64(s.size+spareDescriptors) {
		s.round.abandon(fmt.Errorf("the process that runs the rendezvous of the %d ranks is %s", s.size, transport.Shortage()))
	}
}

// admit marks a pending connection as authenticated. It returns false if the connection has been evicted meanwhile.
func (s *Server) admit(c *serverConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasPending := s.pending.Leave(c)
	if wasPending {
		s.authenticated[c] = struct{}{}
	}
	return wasPending
}

func (s *Server) forget(c *serverConn) {
	s.pending.Leave(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.authenticated, c)
	delete(s.unjoined, c)
}

// describeConns returns text to append to a sentence about missing ranks. It gives the address to which they
// should connect, and describes the connections that have opened but not joined.
func (s *Server) describeConns() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := " (rank 0 listens at " + s.listener.Addr()
	if len(s.unjoined) == 0 {
		return text + ", and no other process is connected)"
	}
	c := slices.MinFunc(slices.Collect(maps.Keys(s.unjoined)), func(a, b *serverConn) int {
		return strings.Compare(a.socket.RemoteAddr().String(), b.socket.RemoteAddr().String())
	})
	lacks := "proved the secret"
	if _, proved := s.authenticated[c]; proved {
		lacks = "sent its addresses"
	}
	if len(s.unjoined) > 1 {
		text += fmt.Sprintf("; %d connected processes have not joined", len(s.unjoined))
	}
	return fmt.Sprintf("%s; a process at %v has not %s%v)", text, c.socket.RemoteAddr(), lacks, tcpStateOf(c.socket))
}

func (s *Server) exitFramesFrom(offset int) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.exits[offset:]
}

func (s *Server) recordJoin(c *serverConn, rank int, outlives bool) {
	var pid int
	if peer, err := proc.Peer(c.socket); err == nil {
		pid = int(peer.Pid)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unjoined, c)
	s.joinedAt = time.Now()
	s.report.Ranks[rank].PID = pid
	s.report.Ranks[rank].SurvivesPeerLoss = outlives
}

func (s *Server) recordStart(rank int, job string, grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Job = job
	s.report.Ranks[rank].Grace = grace
	s.report.Ranks[rank].Unclosed++
	s.closed[rank] = false
}

func (s *Server) recordClose(rank int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.report.Ranks[rank]
	r.Unclosed--
	s.closed[rank] = true
	if r.Culprit {
		r.Culprit = false
		trySend(s.changed, struct{}{})
	}
}

// recordVerdict ignores the culprits named by a rank that is itself a culprit. The other ranks have
// disconnected from that rank, so they all look lost to it.
func (s *Server) recordVerdict(from int, culprits []int, fatal bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Verdict = true
	if fatal && !s.exiting[from] {
		s.exiting[from] = true
		s.report.Fatal = true
		s.report.Exiting++
	}
	if !s.report.Ranks[from].Culprit {
		for _, rank := range culprits {
			s.report.Ranks[rank].Culprit = !s.closed[rank]
		}
	}
	trySend(s.changed, struct{}{})
}

func trySend[T any](ch chan<- T, value T) {
	select {
	case ch <- value:
	default:
	}
}
