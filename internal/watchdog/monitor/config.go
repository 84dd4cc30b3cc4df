package monitor

import (
	"io"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/watchdog"
)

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
	// Notice records a line that this rank has printed about the job's links. It does not begin a journal.
	Notice(text string)
	// RecordVerdict records a verdict. RecordFollowUp records one that only follows from an earlier verdict.
	RecordVerdict(reporter int, report *watchdog.Report, ending bool) <-chan struct{}
	RecordFollowUp(reporter int, report *watchdog.Report) <-chan struct{}
}

// Config describes a Monitor.
type Config struct {
	Identity auth.Identity
	Endpoint transport.Endpoint // The monitor owns it, and closes it.
	Contacts []membership.Contact
	Launcher rendezvous.Launcher
	// Unsupervised is set if Launcher cannot end a rank that is stopped.
	Unsupervised bool
	Recorder     Recorder

	Ledger *ledger.Ledger
	Pool   func() snapshot.Pool
	// Devices returns the state of the GPUs that are open, and must not block.
	Devices func() []snapshot.GPU
	// ProcessorTime returns the CPU time that the process has used.
	ProcessorTime func() time.Duration
	// TouchLock takes the rank's lock and releases it.
	TouchLock func()
	// Reconnect gives a lane a new connection. It may block.
	Reconnect func(peer int, lane snapshot.LaneNumber, reason string)
	// GPUs is how many GPUs the rank has, and PipelineDepth how many buffers keep one busy.
	GPUs, PipelineDepth int
	// RanksPerCore is how many ranks of this host share each core, rounded down.
	RanksPerCore int

	// These are the -wd flags. Idle is 0 if a wait for the application is never fatal.
	Warn, Timeout, Idle, Grace time.Duration
	Action, ReportFile         string
	Stderr                     io.Writer

	// Export gives each verdict to telemetry, and must not block. The verdict waits briefly for its result to be closed.
	Export func(report *watchdog.Report, ending bool) <-chan struct{}
	// Announce sends a verdict to the launcher before it takes effect.
	Announce func(*watchdog.Report)
	// Apply fails the operations that a verdict affects, which is all of them if the job is ending.
	Apply func(report *watchdog.Report, ending bool)
	// OnReport, if it is set, gives the application each verdict's report.
	OnReport func(*watchdog.Report)
	// Flush, if it is set, has the application submit any operations that it has queued. It may block briefly.
	Flush func()
	// Remedy ends the waits of a standstill that needs no verdict. It may block.
	Remedy func(snapshot.Remedy)
	// Confirmed receives another rank's confirmations about the links that verdicts have closed. It may block.
	Confirmed func(rank int, confirmed ledger.Confirmations)
	// PeerLeft is called when the job is quiet and another rank has gone.
	PeerLeft func()
	// Exit ends the process, and Stop suspends it.
	Exit func(status int)
	Stop func()
}
