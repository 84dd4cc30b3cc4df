// Package monitor gives the watchdog its senses and its voice: it reads the
// ledger, asks other ranks over connections of its own, has one rank report for
// all, and carries out the verdict.
//
// One goroutine owns all state, and never blocks on anything that it watches:
// sockets, standard error and the data path's lock each get another goroutine.
package monitor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

const (
	tickInterval = 100 * time.Millisecond
	// longestTick is the most that the clock advances between two looks at it.
	// Any more was time in which this process was not running, and so could not
	// have heard from anyone.
	longestTick = snapshot.LongestGap
	// errandBacklog is how many texts wait for a writer that is blocked.
	errandBacklog = 64
)

// An Action is what follows a verdict.
type Action uint8

// The actions; docs/flags.md describes them.
const (
	Exit Action = iota
	Error
	Warn
	Freeze
)

// Launcher is what the monitor needs of a boot.Launcher.
type Launcher interface {
	Verdict(culprits []int, fatal bool)
	Fate(rank int) (string, bool)
}

// Recorder is what the monitor needs of the flight recorder. No method may block. A channel
// that a method returns is closed once the journal has the entry, or cannot be written.
type Recorder interface {
	// Folder returns the folder of the job's journals, or "" if this rank cannot write there.
	Folder() string
	// Observe records a sample: the rank's state, its time without progress, and its silent peers.
	Observe(s snapshot.Snapshot, still time.Duration, silent []snapshot.Silence)
	// Warn records a warning of any rank, and Clear the end of one of this rank's.
	Warn(finder int, f snapshot.Finding) <-chan struct{}
	Clear(cause watchdog.Cause, culprits []int)
	// Rule records a verdict. Mention records one that only follows from an earlier verdict.
	Rule(reporter int, report *watchdog.Report, ending bool) <-chan struct{}
	Mention(reporter int, report *watchdog.Report) <-chan struct{}
}

// A Contact says where a rank's monitor listens, and where its process runs.
type Contact struct {
	Addr, Host string
	SlurmNode  string // "" outside Slurm.
	PID        int
	Process    proc.Identity
}

// Config describes a Monitor.
type Config struct {
	Identity auth.Identity
	// Endpoint is the monitor's own. It closes it.
	Endpoint transport.Endpoint
	Contacts []Contact
	Launcher Launcher

	Ledger   *ledger.Ledger
	Pool     func() snapshot.Pool
	Recorder Recorder
	// Devices returns the state of the GPUs that are open, and must not block.
	Devices func() []snapshot.GPU
	// ProcessorTime returns how much the process has used. TouchLock takes the rank's lock and releases it.
	ProcessorTime func() time.Duration
	TouchLock     func()
	// GPUs is how many the rank has, and PipelineDepth how many buffers keep one busy.
	GPUs, PipelineDepth int
	// RanksPerCore is how many ranks of this machine share each core, rounded down.
	RanksPerCore int

	// Idle is 0 if a wait for the application is never fatal.
	Warn, Timeout, Idle time.Duration
	Action              Action
	Stderr              io.Writer
	ReportFile          string

	// Announce, if it is set, passes a verdict on to the launcher before it takes effect.
	Announce func(*watchdog.Report)
	// Rule fails the operations that a verdict affects: all, if the job is ending.
	Rule func(report *watchdog.Report, ending bool)
	// Remedy ends the waits of a standstill that needs no verdict. It may block.
	Remedy func(snapshot.Remedy)
	// Witness, if it is set, sees each verdict before Rule does, and must not block. Rule
	// waits a moment for the channel to be closed.
	Witness func(report *watchdog.Report, ending bool) <-chan struct{}
	// Tell, if it is set, gives the application each report.
	Tell func(*watchdog.Report)
	// Confirmed takes what another rank has finished since verdicts closed its links. It may block.
	Confirmed func(rank int, confirmed ledger.Confirmations)
	// PeerLeft is called when the job is quiet and another rank has gone.
	PeerLeft func()
	// Exit and Stop end and suspend the process.
	Exit func(status int)
	Stop func()
}

// A Monitor is one rank's watchdog.
type Monitor struct {
	config      Config
	rank, ranks int

	// tasks are run by the goroutine that owns the rest of the fields.
	tasks      chan func()
	nudge      transport.Bell
	ctx        context.Context // It ends every goroutine at Close.
	cancel     context.CancelFunc
	goroutines errgroup.Group
	leaving    atomic.Bool
	accused    inbox
	shortage   shortage
	// voice writes to standard error, and herald calls Tell.
	voice, herald errands

	// now leaves out time in which the process was suspended.
	now      time.Duration
	lastLook time.Time
	// resumed is when the process last came back from being suspended, or 0.
	resumed  time.Duration
	detector *detect.Detector
	probes   map[int]*probe
	// probesPaid is when the probes so far will have been earned: see pace.go.
	probesPaid time.Duration
	sweeper    sweeper
	lines      map[*line]struct{}
	peers      peers
	court      court
	clerk      clerk
	review     review
	standstill standstill
	activity   activityWatch
	lock       lockWatch
	recording  recording
	// state and onGPU are from the latest look, and serving from Ledger.Serving at servingAt.
	state     watchdog.State
	onGPU     bool
	serving   []bool
	servingAt time.Duration
	// confirmations holds the latest from each rank that has sent any.
	confirmations map[int]ledger.Confirmations
}

// An inbox takes findings from any goroutine.
type inbox struct {
	mu       sync.Mutex
	findings []snapshot.Finding
}

func (in *inbox) take() (findings []snapshot.Finding) {
	in.mu.Lock()
	defer in.mu.Unlock()
	findings, in.findings = in.findings, nil
	return findings
}

// New returns a Monitor that does nothing until Start.
func New(config Config) *Monitor {
	m := &Monitor{
		config: config, rank: config.Identity.Rank, ranks: len(config.Contacts),
		tasks: make(chan func(), 64), nudge: transport.NewBell(),
		now: 1, lastLook: time.Now(), detector: detect.NewDetector(config.warnTime(), config.Timeout),
		probes: map[int]*probe{}, lines: map[*line]struct{}{}, court: newCourt(),
		voice: newErrands(errandBacklog), herald: newErrands(errandBacklog + len(config.Contacts)),
		clerk:  clerk{bottleneck: detect.Bottleneck{Ranks: len(config.Contacts), GPUs: config.GPUs, Depth: config.PipelineDepth}},
		review: review{dossiers: map[int]dossier{}, tried: map[snapshot.Edge]time.Duration{}},
	}
	m.peers = newPeers(m.rank, config.Contacts)
	m.recording.hush = make(chan struct{})
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Start begins to watch.
func (m *Monitor) Start() {
	m.spawn(func() { m.config.Identity.Serve(m.ctx, m.config.Endpoint, auth.Watchdog, m.serve) })
	m.spawn(m.run)
}

// Nudge asks for a look now, rather than at the next tick. It never blocks.
func (m *Monitor) Nudge() { m.nudge.Ring() }

// ReportFinding calls for a verdict on what the data path has proved. It never waits for the
// monitor's goroutine.
func (m *Monitor) ReportFinding(f snapshot.Finding) {
	m.accused.mu.Lock()
	defer m.accused.mu.Unlock()
	m.accused.findings = append(m.accused.findings, f)
	m.Nudge()
}

// Closing says where the application has called Close. The rank's watchers hear of it
// at once, in case that is the last they hear.
func (m *Monitor) Closing(site ledger.Site) {
	m.post(func() {
		m.state.ClosedAt = site.String()
		state := m.snapshot().State
		for l := range m.lines {
			l.send(message{State: &state})
		}
	})
}

// Leaving says that the job is quiet, so that a rank may now end without alarm.
func (m *Monitor) Leaving() { m.leaving.Store(true) }

// Close ends the monitor. quiet says that the whole job is known to have finished. An
// exit that a verdict has set in train still comes.
func (m *Monitor) Close(quiet bool) {
	m.sayLastWords(quiet)
	// Whoever sees a connection end must find the address refusing.
	_ = m.config.Endpoint.Close()
	m.cancel()
	_ = m.goroutines.Wait()
	if len(m.court.known) == 0 {
		// The job has ended well, perhaps before the next look could say so.
		m.warn(nil, true)
		m.clearStandstill()
	}
	m.voice.close(closingTime)
	m.herald.close(heraldTime)
}

// say returns a channel that is closed once the words are written or dropped.
func (m *Monitor) say(format string, args ...any) <-chan struct{} {
	words := fmt.Sprintf(format, args...)
	return m.voice.add(func() { _, _ = io.WriteString(m.config.Stderr, words) })
}

func (m *Monitor) spawn(f func()) {
	m.goroutines.Go(func() error {
		f()
		return nil
	})
}

// post has the owning goroutine run a task, unless the monitor closes first.
func (m *Monitor) post(task func()) {
	select {
	case m.tasks <- task:
	case <-m.ctx.Done():
	}
}

func (m *Monitor) run() {
	tick := m.tick()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for task := m.look; ; {
		now := time.Now()
		gap := now.Sub(m.lastLook)
		m.now, m.lastLook = m.now+min(gap, longestTick), now
		if gap > longestTick {
			m.resumed = m.now
		}
		task()
		if next := m.tick(); next != tick {
			tick = next
			ticker.Reset(tick)
		}
		select {
		case task = <-m.tasks:
		case <-ticker.C:
			task = m.look
		case <-m.nudge:
			task = m.look
		case <-m.ctx.Done():
			return
		}
	}
}

func (m *Monitor) snapshot() snapshot.Snapshot {
	s := m.config.Ledger.Snapshot()
	s.Pool, s.GPUs, s.ClosedAt = m.config.Pool(), m.config.Devices(), m.state.ClosedAt
	s.LockHeld = m.lock.held
	return s
}

// look is one round of watching.
func (m *Monitor) look() {
	m.config.Ledger.Tick(m.now)
	if m.court.ending {
		return
	}
	m.watchLock()
	s := m.snapshot()
	m.state, m.onGPU = s.State, s.GPU.Pending
	m.watchActivity(s)
	findings, suspects := m.detector.Observe(m.now, s, m.probeResults())
	m.explainSilence(findings)
	m.tendProbes(snapshot.Union(suspects, m.config.Ledger.Unconfirmed()), s.Links)
	m.record(s)
	m.keepDossier(s)
	if !m.lock.trying.Load() {
		// A collection waits for every thread, and one that holds the lock may be stuck in the kernel.
		m.sweeper.sweep(m.now, m.detector.Still(m.now))
	}
	m.consider(slices.Concat(m.judgeShortage(), m.judgeLock(), findings))
}
