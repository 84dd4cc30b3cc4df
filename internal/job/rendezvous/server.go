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

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

const (
	// spareDescriptors is more than a rank has open besides its callers' connections.
	spareDescriptors = 128
	// acceptPause keeps the Server from spinning while Accept fails.
	acceptPause = 5 * time.Millisecond
)

// A Report is what the ranks have told the launcher so far.
type Report struct {
	Job     string // The ID of the job that started last, or "".
	Verdict bool   // Some rank's watchdog spoke.
	Fatal   bool   // Some verdict was fatal.
	Exiting int    // How many ranks have said that they will exit for it.
	Ranks   []RankReport
	// Evidence is that of the latest jobs that had a verdict, oldest first. Its elements never change.
	Evidence []Evidence
}

// A RankReport is the part of a Report that is about one rank.
type RankReport struct {
	PID      int  // The process that joined last, which may be under a wrapper; 0 if none has.
	Outlives bool // As given to its last Exchange.
	Culprit  bool // A verdict has taken it out of the job, and it has not finished Close since.
	Unclosed int  // How many of its calls of Init have succeeded with no Close finished.
}

// A Server is the launcher's end of every rank's Launcher. It is safe for
// concurrent use, and no method waits for a rank.
type Server struct {
	size, nodes int
	secret      []byte
	listener    *transport.Sockets
	// key is set if callers come over TCP.
	key       *auth.Key
	strangers transport.PendingConns[*caller]
	meeting   *rendezvous
	changed   chan struct{}
	accepting sync.WaitGroup
	serving   sync.WaitGroup

	mu      sync.Mutex
	members map[*caller]struct{}
	// unjoined has every caller, proved or not, that has not sent its card.
	unjoined map[*caller]struct{}
	fates    []byte    // A frame for each rank that has ended. It only grows.
	closed   []bool    // By rank: its latest Init has been followed by a Close.
	exiting  []bool    // By rank: it counts in report.Exiting, however often a script restarts it.
	joinedAt time.Time // When a rank last joined.
	report   Report
}

// Listen starts the Server of a new job, with a new address and secret.
func Listen(size, nodes int) (*Server, error) {
	if size < 1 || size > MaxRanks {
		return nil, fmt.Errorf("a job has from 1 to %d ranks, not %d", MaxRanks, size)
	}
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
		listener: listener,
		meeting:  newRendezvous(size),
		changed:  make(chan struct{}, 1),
		members:  map[*caller]struct{}{},
		unjoined: map[*caller]struct{}{},
		closed:   make([]bool, size),
		exiting:  make([]bool, size),
		report:   Report{Ranks: make([]RankReport, size)},
	}
	s.accepting.Go(s.accept)
	return s
}

// Env returns the variables that make a process the given rank. It sets empty
// ones too, so that a job started inside another inherits nothing from it.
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

// Ended tells the ranks how one of them ended, in the words that Fate gives.
// Call it once for each rank, in the order in which they end.
func (s *Server) Ended(rank int, fate string) {
	s.mu.Lock()
	s.fates = appendFrame(s.fates, kindFate, encodeFate(rank, fate))
	for c := range s.members {
		nudge(c.moreFates)
	}
	s.mu.Unlock()
	s.meeting.end(rank, fate)
}

// Absent names the ranks that others are waiting for in Init, or is "". It also returns how long
// ago a rank last joined.
func (s *Server) Absent() (ranks string, still time.Duration) {
	ranks = s.meeting.lacking()
	s.mu.Lock()
	defer s.mu.Unlock()
	return ranks, time.Since(s.joinedAt)
}

// Changed is ready after a verdict has arrived, or a culprit has finished Close.
func (s *Server) Changed() <-chan struct{} { return s.changed }

// Report returns a copy of what the ranks have said. After Close it includes
// all that was sent.
func (s *Server) Report() Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := s.report
	report.Ranks = slices.Clone(report.Ranks)
	return report
}

// Close reads what the ranks have already sent, then hangs up on them.
func (s *Server) Close() error {
	err := s.stopAccepting()
	s.hangUp()
	s.serving.Wait()
	return err
}

func (s *Server) stopAccepting() error {
	err := s.listener.Close()
	s.accepting.Wait()
	s.evictStrangers(0)
	return err
}

func (s *Server) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.members {
		c.finish()
	}
}

// accept bounds strangers without a timeout, which would also hit a rank that was merely suspended.
func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Out of descriptors or memory, which strangers may be holding.
			if time.Sleep(acceptPause); s.evictStrangers(0) == 0 && transport.OutOfDescriptors(err) {
				s.noteShortage()
			}
			continue
		}
		c := newCaller(s, conn.(socket))
		s.mu.Lock()
		s.unjoined[c] = struct{}{}
		s.mu.Unlock()
		s.strangers.Enter(c)
		s.evictStrangers(transport.MaxPendingConns(s.size))
		s.serving.Go(c.serve)
	}
}

func (s *Server) evictStrangers(keep int) int {
	evicted := s.strangers.Evict(keep)
	for _, c := range evicted {
		c.finish()
	}
	return len(evicted)
}

// noteShortage fails the round if the ranks that hold the descriptors can never be joined by the rest.
func (s *Server) noteShortage() {
	if limit := transport.DescriptorLimit(); limit < uint64(s.size+spareDescriptors) {
		s.meeting.abandon(fmt.Errorf("the process at which the %d ranks meet is %s", s.size, transport.Shortage()))
	}
}

// admit makes a stranger a member, unless it has been evicted meanwhile.
func (s *Server) admit(c *caller) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.strangers.Leave(c) {
		return false
	}
	s.members[c] = struct{}{}
	return true
}

func (s *Server) forget(c *caller) {
	s.strangers.Leave(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, c)
	delete(s.unjoined, c)
}

// describeCallers continues a sentence about absent ranks with where they should call, and
// with the connections that have come that far and no further.
func (s *Server) describeCallers() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := " (rank 0 listens at " + s.listener.Addr()
	if len(s.unjoined) == 0 {
		return text + ", and no other caller is connected)"
	}
	c := slices.MinFunc(slices.Collect(maps.Keys(s.unjoined)), func(a, b *caller) int {
		return strings.Compare(a.socket.RemoteAddr().String(), b.socket.RemoteAddr().String())
	})
	lacks := "proved the secret"
	if _, proved := s.members[c]; proved {
		lacks = "sent its addresses"
	}
	if len(s.unjoined) > 1 {
		text += fmt.Sprintf("; %d callers have not joined", len(s.unjoined))
	}
	return fmt.Sprintf("%s; a caller at %v has not %s%v)", text, c.socket.RemoteAddr(), lacks, tcpStateOf(c.socket))
}

// fatesFrom returns the fate frames past the given offset.
func (s *Server) fatesFrom(offset int) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fates[offset:]
}

func (s *Server) recordJoin(c *caller, rank int, outlives bool) {
	pid := c.pid()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unjoined, c)
	s.joinedAt = time.Now()
	s.report.Ranks[rank].PID = pid
	s.report.Ranks[rank].Outlives = outlives
}

func (s *Server) recordStart(rank int, job string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Job = job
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
		nudge(s.changed)
	}
}

// recordVerdict takes no culprits from a rank that is one itself: the others have cut it off,
// so to that rank they all look lost.
func (s *Server) recordVerdict(from int, culprits []int, fatal bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Verdict = true
	if fatal && !s.exiting[from] {
		s.report.Fatal, s.exiting[from] = true, true
		s.report.Exiting++
	}
	if !s.report.Ranks[from].Culprit {
		for _, rank := range culprits {
			s.report.Ranks[rank].Culprit = !s.closed[rank]
		}
	}
	nudge(s.changed)
}

// nudge leaves a wake-up in a channel of capacity one, if none is there.
func nudge(ch chan<- struct{}) { offer(ch, struct{}{}) }

// offer sends a value, or drops it if the channel is full.
func offer[T any](ch chan<- T, value T) {
	select {
	case ch <- value:
	default:
	}
}
