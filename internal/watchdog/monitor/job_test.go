package monitor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// These are -wd:warn and -wd:timeout in every job of these tests.
const (
	testWarn    = 4 * time.Second
	testTimeout = 12 * time.Second
)

// A job is a few ranks on a simulated network, with no runtime. Each rank is either a real Monitor
// or a scripted peer. The job is also their launcher.
type job struct {
	rendezvous.Launcher // A monitor calls only the two methods that job has itself.

	t        *testing.T
	network  *sim.Network
	contacts []membership.Contact
	// endpoints holds one endpoint for each rank. The test must start a monitor or a peer on each.
	endpoints []*sim.Endpoint
	// fates maps a rank to the text with which the launcher says that it has ended.
	fates sync.Map
}

// runJob runs a test under a fake clock.
func runJob(t *testing.T, ranks int, test func(*job)) {
	t.Helper()
	testenv.Bubble(t, func(t *testing.T) {
		j := &job{t: t, network: sim.NewNetwork(1 << 20)}
		for rank := range ranks {
			j.endpoints = append(j.endpoints, j.network.Listen(nil))
			j.contacts = append(j.contacts, membership.Contact{Addr: j.endpoints[rank].Addr(), Host: fmt.Sprint("node", rank)})
		}
		test(j)
	})
}

func (j *job) identity(rank int) auth.Identity {
	return auth.Identity{Rank: rank, Incarnations: make([]uint32, len(j.contacts)), Secret: []byte("secret")}
}

func (*job) Verdict([]int, bool) {}

func (j *job) Fate(rank int) (string, bool) {
	stored, _ := j.fates.Load(rank)
	fate, ended := stored.(string)
	return fate, ended
}

// pass advances the clock, and returns once every goroutine has done what was due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A testRank is a real Monitor that records its calls to the rest of the rank.
type testRank struct {
	*Monitor
	t      *testing.T
	stderr testenv.Output
	calls  testenv.Output
	close  func(quiet bool)
}

// monitor starts a real Monitor under -wd:action error, with an empty ledger.
func (j *job) monitor(rank int, changes ...func(*Config)) *testRank {
	r := &testRank{t: j.t}
	record := func(format string, args ...any) { fmt.Fprintf(&r.calls, format+"\n", args...) }
	config := Config{
		Identity: j.identity(rank), Endpoint: j.endpoints[rank], Contacts: slices.Clone(j.contacts),
		Launcher: j, Recorder: fakeRecorder{written: closedChannel()}, Stderr: &r.stderr,
		Warn: testWarn, Timeout: testTimeout, Grace: testGrace, Action: flags.ActionError,

		Ledger:        ledger.New(rank, len(j.contacts)),
		Pool:          func() snapshot.Pool { return snapshot.Pool{} },
		Devices:       func() []snapshot.GPU { return nil },
		ProcessorTime: func() time.Duration { return 0 },
		TouchLock:     func() {},
		Reconnect:     func(int, snapshot.LaneNumber, string) {},

		Export:    func(*watchdog.Report, bool) <-chan struct{} { return closedChannel() },
		Announce:  func(*watchdog.Report) {},
		Apply:     func(report *watchdog.Report, _ bool) { record("apply %v", &watchdog.Error{Report: report}) },
		Remedy:    func(remedy snapshot.Remedy) { record("remedy %d", remedy) },
		Confirmed: func(rank int, c ledger.Confirmations) { record("rank %d confirmed %v", rank, c) },
		PeerLeft:  func() { record("peer left") },
		Exit:      func(status int) { record("exit %d", status) },
		Stop:      func() { record("stop") },
	}
	for _, change := range changes {
		change(&config)
	}
	r.Monitor = New(config)
	var once sync.Once
	r.close = func(quiet bool) { once.Do(func() { r.Close(quiet) }) }
	j.t.Cleanup(func() { r.close(false) })
	r.Start()
	return r
}

func withAction(action string) func(*Config) { return func(c *Config) { c.Action = action } }

// wantCalls requires exactly these calls so far.
func (r *testRank) wantCalls(want ...string) {
	r.t.Helper()
	got := strings.FieldsFunc(r.calls.String(), func(c rune) bool { return c == '\n' })
	if !slices.Equal(got, want) {
		r.t.Fatalf("rank %d made the calls %q, want %q; it printed:\n%v", r.rank, got, want, &r.stderr)
	}
}

// wantPrinted requires that a phrase has been printed so many times.
func (r *testRank) wantPrinted(times int, phrase string) {
	r.t.Helper()
	if got := strings.Count(r.stderr.String(), phrase); got != times {
		r.t.Fatalf("rank %d printed %q %d times, want %d:\n%v", r.rank, phrase, got, times, &r.stderr)
	}
}

func closedChannel() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

// A fakeRecorder has no folder. Its writes end when written is closed.
type fakeRecorder struct{ written chan struct{} }

func (fakeRecorder) Folder() string                                               { return "" }
func (fakeRecorder) Observe(snapshot.Snapshot, time.Duration, []snapshot.Silence) {}
func (fakeRecorder) Notice(string)                                                {}
func (fakeRecorder) Clear(watchdog.Cause, []int)                                  {}
func (r fakeRecorder) Warn(int, snapshot.Finding) <-chan struct{}                 { return r.written }
func (r fakeRecorder) RecordVerdict(int, *watchdog.Report, bool) <-chan struct{}  { return r.written }
func (r fakeRecorder) RecordFollowUp(int, *watchdog.Report) <-chan struct{}       { return r.written }

// A peer is a scripted rank. It answers pings, and keeps every other message for the test to take.
// Its endpoint can delay, reset and refuse connections.
type peer struct {
	*sim.Endpoint
	job      *job
	identity auth.Identity
	// confirmed goes with each pong.
	confirmed atomic.Pointer[ledger.Confirmations]

	mu    sync.Mutex
	inbox []received
	// streams holds every connection that the peer has had.
	streams []transport.Stream
}

// A received is a message, and the connection on which to reply to it.
type received struct {
	message
	stream transport.Stream
}

func (r received) reply(msg message) { _ = json.NewEncoder(r.stream).Encode(msg) }

func (j *job) peer(rank int) *peer {
	p := &peer{Endpoint: j.endpoints[rank], job: j, identity: j.identity(rank)}
	p.confirmed.Store(new(ledger.Confirmations))
	go p.identity.Serve(context.Background(), p.Endpoint, auth.Watchdog, func(s transport.Stream, _ int) { p.read(s) })
	j.t.Cleanup(p.Kill)
	return p
}

func (p *peer) read(s transport.Stream) {
	p.mu.Lock()
	p.streams = append(p.streams, s)
	p.mu.Unlock()
	decoder := json.NewDecoder(s)
	for {
		r := received{stream: s}
		if err := decoder.Decode(&r.message); err != nil {
			return
		}
		if r.Ping != nil {
			r.reply(message{Pong: &pong{}, Confirmed: *p.confirmed.Load()})
			continue
		}
		p.mu.Lock()
		p.inbox = append(p.inbox, r)
		p.mu.Unlock()
	}
}

// send dials a rank, sends it messages, and returns once it has handled them.
func (p *peer) send(rank int, messages ...message) {
	t := p.job.t
	t.Helper()
	s, err := p.identity.Dial(t.Context(), p.Endpoint, p.job.contacts[rank].Addr, rank, auth.Watchdog)
	if err != nil {
		t.Fatal(err)
	}
	go p.read(s)
	for _, msg := range messages {
		received{stream: s}.reply(msg)
	}
	synctest.Wait()
}

// take removes the messages of one kind from the inbox, and requires that there are so many.
func (p *peer) take(count int, kind message) (taken []received) {
	p.job.t.Helper()
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inbox = slices.DeleteFunc(p.inbox, func(r received) bool {
		if r.kind() != kind.kind() {
			return false
		}
		taken = append(taken, r)
		return true
	})
	if len(taken) != count {
		p.job.t.Fatalf("rank %d got %d messages of this kind, want %d: %+v", p.identity.Rank, len(taken), count, taken)
	}
	return taken
}

// closeConns closes the peer's connections in order. It goes on listening.
func (p *peer) closeConns() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.streams {
		_ = s.Close()
	}
}

// These are the kinds of message that tests take.
var (
	reportRequests   = message{ReportRequest: &reportRequest{}}
	queries          = message{Query: &query{}}
	verdictMessages  = message{Verdict: &verdict{}}
	acknowledgements = message{Acknowledged: 1}
	summaries        = message{Summary: &summary{}}
	signsOfLife      = message{Alive: &signOfLife{}}
	closeNotices     = message{CloseNotice: true}
)

// verdictOf returns a reporter's nth verdict, as that reporter sends it.
func verdictOf(reporter, n int, cause watchdog.Cause, culprits ...int) message {
	report := &watchdog.Report{Cause: cause, Culprits: culprits}
	return message{Verdict: &verdict{ID: verdictID{Reporter: reporter, Number: n}, Report: report}, Sequence: n}
}
