// Package monitor runs one rank's watchdog: it samples progress, probes peers, prints reports and
// applies verdicts. Package detect has the logic that needs no clock and no I/O.
//
// A fault goes through these stages:
//
//  1. Sample. About ten times a second, the monitor reads the ledger (monitor.go), checks the rank's
//     lock and descriptors (selfcheck.go), measures the application's activity (activity.go), and
//     times the operations that it expects to complete (expected.go).
//  2. Probe. It pings the next rank, and any silent peer that it waits on (probe.go, redial.go,
//     reachability.go, pace.go). It looks for proofs of death (death.go).
//  3. Find. The detector turns samples and probes into findings. Each is printed as a warning, or
//     forwarded to the lowest rank that seems healthy (finding.go), which may refute it (answer.go).
//     Deadlocks and standstills span ranks, so each rank sends a summary of its waits (summary.go)
//     to a coordinator, which looks for them (coordinator.go, standstill.go).
//  4. Inquire. The rank with the finding collects all snapshots and writes one report (inquiry.go, answer.go).
//  5. Apply. The verdict is recorded (journal.go), printed, relayed to every rank (relay.go), and
//     then fails the operations that it affects (verdict.go).
//
// A link that loses a connection usually heals without a finding. Each rank tells the coordinator what
// happens to its links (links.go), and the coordinator prints the notices for the whole job (notice.go).
//
// Monitors exchange messages (message.go) over connections of their own (conn.go, address.go,
// output.go), and flush those when they close (close.go).
//
// The main goroutine, Monitor.run, owns all state that is not marked otherwise. Other goroutines
// hand it work through Monitor.post. It never blocks on anything that it watches, so there are also:
//
//   - a goroutine that accepts connections, and three for each connection: to read, write and close it;
//   - a goroutine that writes to standard error, and one that calls the application (output.go);
//   - short-lived goroutines that take the rank's lock, scan the ledger, dump stacks, wait for the
//     journal, write the report file, or apply a verdict.
//
// Close waits for all of them, except those that a lock, a disk, a pipe or the application may block.
package monitor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// stderrBacklog is how many texts can wait while standard error is blocked.
const stderrBacklog = 64

// A Monitor is one rank's watchdog.
type Monitor struct {
	config      Config
	rank, ranks int

	// Any goroutine may use the fields in this group.
	posted         chan func()
	wake           transport.Bell
	ctx            context.Context // Close cancels it, which ends the goroutines that Close waits for.
	cancel         context.CancelFunc
	goroutines     sync.WaitGroup
	jobIsQuiet     atomic.Bool
	inbox          findingInbox
	stderr, notify callQueue // notify calls the application with each verdict's report.

	// now is the monitor's clock. It leaves out time in which the process was suspended, since no
	// message could have been read then. resumedAt is when the last suspension ended, or 0.
	now, resumedAt time.Duration
	lastClockRead  time.Time

	// state and onGPU come from the latest sample.
	state    watchdog.State
	onGPU    bool
	lock     lockCheck
	shortage fdShortage
	activity activity
	// expectedSince holds, by number, when each expected operation of the latest snapshot was first seen.
	expectedSince map[uint64]time.Duration

	conns     connTable
	probes    map[int]*probe
	budget    probeBudget
	processes processWatch
	// serving caches the result of Ledger.Serving, as of servingAt.
	serving   []bool
	servingAt time.Duration
	// confirmations holds the latest confirmations of each rank that has sent any.
	confirmations map[int]ledger.Confirmations

	detector    *detect.Detector
	findings    findings
	links       map[int]*linkWatch
	notices     notices
	summarizer  summarizer
	coordinator coordinator
	standstill  standstill
	// inquiry is the one that this rank is running, or nil. inquiries counts all that it has begun.
	inquiry   *inquiry
	inquiries int

	verdicts       verdicts
	relay          relay
	journal        journalState
	gotCloseNotice bool
}

// New returns a Monitor that does nothing until Start.
func New(config Config) *Monitor {
	rank, ranks := config.Identity.Rank, len(config.Contacts)
	ctx, cancel := context.WithCancel(context.Background())
	return &Monitor{
		config: config, rank: rank, ranks: ranks,
		posted: make(chan func(), 64), wake: transport.NewBell(), ctx: ctx, cancel: cancel,
		stderr: newCallQueue(stderrBacklog), notify: newCallQueue(stderrBacklog + ranks),
		now: 1, lastClockRead: time.Now(), // The time 0 is kept to mean "never".
		conns: connTable{
			active: map[*conn]bool{}, accepted: map[acceptKey]*conn{}, liveness: map[int]*conn{}, heardAt: map[int]time.Duration{},
			addrs: map[int]string{},
		},
		probes: map[int]*probe{}, processes: newProcessWatch(rank, config.Contacts),
		confirmations: map[int]ledger.Confirmations{},
		detector:      detect.NewDetector(config.warnTime(), config.Timeout),
		findings:      findings{warned: map[string]snapshot.Finding{}},
		links:         map[int]*linkWatch{},
		notices:       notices{links: map[linkID]*linkRecord{}, open: map[linkID]*linkRecord{}},
		summarizer:    summarizer{bottleneck: detect.Bottleneck{Ranks: ranks, GPUs: config.GPUs, Depth: config.PipelineDepth}},
		coordinator:   coordinator{summaries: map[int]summary{}, tried: map[snapshot.Edge]time.Duration{}},
		verdicts:      verdicts{known: map[verdictID]bool{}, settled: map[string]bool{}, lost: map[int]bool{}, removed: map[int]bool{}},
		relay:         relay{acknowledged: map[int]int{}},
		journal:       journalState{nextVerdict: make(chan struct{})},
	}
}

// Start begins to accept connections and to take samples.
func (m *Monitor) Start() {
	m.spawn(func() { m.config.Identity.Serve(m.ctx, m.config.Endpoint, auth.Watchdog, m.serve) })
	m.spawn(m.run)
}

// Nudge asks for a sample now, rather than at the next tick. It never blocks.
func (m *Monitor) Nudge() { m.wake.Ring() }

// printf queues a text for standard error. The channel is closed once it is written or dropped.
func (m *Monitor) printf(format string, args ...any) <-chan struct{} {
	text := fmt.Sprintf(format, args...)
	return m.stderr.add(func() { _, _ = io.WriteString(m.config.Stderr, text) })
}

// spawn runs f on a goroutine that Close waits for. The closure puts a frame of this package at the
// bottom of the stack, so that package stacks never takes the goroutine for the application's.
func (m *Monitor) spawn(f func()) { m.goroutines.Go(func() { f() }) }

// post has the main goroutine run f, unless the monitor closes first.
func (m *Monitor) post(f func()) {
	select {
	case m.posted <- f:
	case <-m.ctx.Done():
	}
}

// call is like post, but also waits for f.
func (m *Monitor) call(f func()) {
	done := make(chan struct{})
	m.post(func() { f(); close(done) })
	select {
	case <-done:
	case <-m.ctx.Done():
	}
}

// run is the main goroutine.
func (m *Monitor) run() {
	interval := m.sampleInterval()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	sample := m.sample
	for step := sample; ; {
		m.advanceClock()
		step()
		if next := m.sampleInterval(); next != interval {
			interval = next
			ticker.Reset(interval)
		}
		select {
		case step = <-m.posted:
		case <-ticker.C:
			step = sample
		case <-m.wake:
			step = sample
		case <-m.ctx.Done():
			return
		}
	}
}

func (m *Monitor) advanceClock() {
	now := time.Now()
	gap := now.Sub(m.lastClockRead)
	m.lastClockRead = now
	m.now += min(gap, snapshot.LongestGap)
	if gap > snapshot.LongestGap {
		m.resumedAt = m.now
	}
}

func (m *Monitor) snapshot() snapshot.Snapshot {
	s := m.config.Ledger.Snapshot()
	s.Pool, s.GPUs = m.config.Pool(), m.config.Devices()
	s.ClosedAt = m.state.ClosedAt
	s.LockHeld = m.lock.held
	m.timeExpected(s.Expected)
	return s
}

// sample runs the first three stages once.
func (m *Monitor) sample() {
	m.config.Ledger.Tick(m.now)
	if m.verdicts.ending {
		return
	}
	m.checkLock()
	s := m.snapshot()
	m.state = s.State
	m.onGPU = s.GPU.Pending
	m.measureActivity(s)
	m.seekProofs()
	found, suspects := m.detector.Observe(m.now, s, m.probeResults())
	m.explainSilence(found)
	m.updateProbes(snapshot.Union(slices.Concat(suspects, m.latePartners(s.Expected)), m.config.Ledger.Unconfirmed()), s.Links)
	m.reconnectStuckLanes()
	m.watchLinks(s.Links)
	m.printDueNotices()
	m.recordSample(s)
	m.updateSummary(s)
	m.handleFindings(slices.Concat(m.shortageFindings(), m.lockFindings(), found))
}
