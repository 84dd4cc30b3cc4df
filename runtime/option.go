package runtime

import (
	"cmp"
	"context"
	"flag"
	"log/slog"
	"os"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/observe/telemetry"
	"github.com/sluice/sluice/internal/untyped"
	"github.com/sluice/sluice/watchdog"
)

// An Option is a setting for [Init]. Most stand for a flag, which docs/flags.md
// describes; SLUICE_ARGS and the command line override it.
type Option struct{ apply func(*options) error }

type options struct {
	flags.Settings
	// parsed holds the flags that the application's flag set has taken.
	parsed    []string
	logger    *slog.Logger
	onReport  func(*watchdog.Report)
	providers telemetry.Providers
	states    []stateSlot
	host      *untyped.Host
	job       func(context.Context) (rendezvous.Job, error)
}

func set(change func(*flags.Settings)) Option {
	return newOption(func(o *options) { change(&o.Settings) })
}

func newOption(change func(*options)) Option {
	return Option{func(o *options) error {
		change(o)
		return nil
	}}
}

// Flags adds Sluice's flags to a flag.FlagSet, for a program that parses its command line
// before Init. They then show in its help too. Pass the Option to Init, which treats what
// the set has parsed as part of the command line.
//
// The other way is to give Init the whole command line, and then parse [Runtime.Args].
// Only that way accepts, and ignores, the Realm flags that have no meaning in Sluice.
func Flags(set *flag.FlagSet) Option {
	parsed := flags.Define(set)
	return newOption(func(o *options) { o.parsed = append(o.parsed, parsed()...) })
}

// Logger sends the log to the application's logger, unless -logfile is given. Records
// have the attributes "rank" and "category", and -level still chooses which records are
// made. The watchdog's reports go to standard error regardless.
//
// The logger's handler is called on a goroutine of Sluice's, one record at a time for each
// rank. If it blocks, records are dropped and counted, and the job goes on.
func Logger(logger *slog.Logger) Option { return newOption(func(o *options) { o.logger = logger }) }

// BufferCount is -gex:obcount: the number of output buffers.
func BufferCount(n int) Option { return set(func(s *flags.Settings) { s.BufferCount = n }) }

// BufferSize is -gex:obsize: the size of each output buffer.
func BufferSize(bytes int64) Option { return set(func(s *flags.Settings) { s.BufferSize = bytes }) }

// Reclaim is -gex:reclaim: whether flows give their buffers back.
func Reclaim(on bool) Option { return set(func(s *flags.Settings) { s.Reclaim = on }) }

// BindCUDA is -gex:bindcuda: whether a network may be handed GPU memory.
func BindCUDA(on bool) Option { return set(func(s *flags.Settings) { s.BindCUDA = on }) }

// Batch is -gex:batch: whether small copies share writes.
func Batch(on bool) Option { return set(func(s *flags.Settings) { s.Batch = on }) }

// Checksum is -gex:cksum: whether connections are checked with CRC32C.
func Checksum(on bool) Option { return set(func(s *flags.Settings) { s.Checksum = on }) }

// CPUs is -ll:cpu: how many tasks run at a time, and how many threads share large
// copies.
func CPUs(n int) Option { return set(func(s *flags.Settings) { s.CPUs = n }) }

// GPUs is -ll:gpu: the number of GPUs of this rank.
func GPUs(n int) Option { return set(func(s *flags.Settings) { s.GPUs = n }) }

// GPUIDs is -ll:gpu_ids: this rank's GPUs, by CUDA device number.
func GPUIDs(ids ...int) Option { return set(func(s *flags.Settings) { s.GPUIDs = ids }) }

// HostLimit is -ll:csize: the cap on this rank's host regions.
func HostLimit(bytes int64) Option { return set(func(s *flags.Settings) { s.HostLimit = bytes }) }

// GPULimit is -ll:fsize: the cap on this rank's regions on each GPU.
func GPULimit(bytes int64) Option { return set(func(s *flags.Settings) { s.GPULimit = bytes }) }

// Networks is -ll:networks: any of "shm", "ucx" and "tcp".
func Networks(names ...string) Option { return set(func(s *flags.Settings) { s.Networks = names }) }

// InFlight is -ll:inflight: how many operations may be unfinished before
// submitting blocks.
func InFlight(n int) Option { return set(func(s *flags.Settings) { s.InFlight = n }) }

// LogLevels is -level, as in "dma=info,xplan=info".
func LogLevels(levels string) Option {
	return Option{func(s *options) (err error) {
		s.Levels, err = flags.ParseLevels(s.Levels, levels)
		return err
	}}
}

// LogFile is -logfile.
func LogFile(path string) Option { return set(func(s *flags.Settings) { s.LogFile = path }) }

// DiagnoseRanks is -wd:diagnose: the ranks that keep logs, traces and journals, as in
// "10,5-8,128".
func DiagnoseRanks(list string) Option {
	return Option{func(s *options) (err error) {
		s.Ranks, err = flags.ParseRanks(list)
		return err
	}}
}

// WarnAfter is -wd:warn: how long a stall may last before a warning.
func WarnAfter(d time.Duration) Option { return set(func(s *flags.Settings) { s.Warn = d }) }

// StallTimeout is -wd:timeout: how long a stall may last before a verdict.
func StallTimeout(d time.Duration) Option { return set(func(s *flags.Settings) { s.Timeout = d }) }

// IdleTimeout is -wd:idle: how long the job may wait for the application, with nothing
// completing on any rank, before a verdict. 0 sets no limit.
func IdleTimeout(d time.Duration) Option { return set(func(s *flags.Settings) { s.Idle = d }) }

// ExitGrace is -wd:grace: how long the rank may go on after a verdict that ends the job, for example
// to save a checkpoint, before Sluice ends its process.
func ExitGrace(d time.Duration) Option { return set(func(s *flags.Settings) { s.Grace = d }) }

// OnReport has f called with the report of each verdict, even on a rank that has no
// operation to fail. The calls come in order, on a goroutine of their own, once the
// verdict has taken effect. f must not change the report. It may use the Runtime. The
// process's exit does not wait for f, and Close waits for it for at most a second.
func OnReport(f func(*watchdog.Report)) Option {
	return newOption(func(o *options) { o.onReport = f })
}

// ReportFile is -wd:report: where a verdict's report goes, as JSON.
func ReportFile(path string) Option { return set(func(s *flags.Settings) { s.Report = path }) }

// An Action is what follows a watchdog verdict.
type Action string

// The actions.
const (
	// ActionExit fails every event, and ends every rank with status 70.
	ActionExit Action = flags.ActionExit
	// ActionError fails the affected events, and leaves the process running.
	ActionError Action = flags.ActionError
	// ActionWarn is like ActionError, except that a stall that may yet clear gets only a warning.
	ActionWarn Action = flags.ActionWarn
	// ActionFreeze stops the ranks for a debugger, and acts like ActionExit once they are continued.
	ActionFreeze Action = flags.ActionFreeze
)

// VerdictAction is -wd:action.
func VerdictAction(a Action) Option { return set(func(s *flags.Settings) { s.Action = string(a) }) }

// Journal is -wd:journal: the folder in which the flight recorder writes from the start,
// or "off" to have it write nothing, even after a warning or a verdict.
func Journal(folder string) Option { return set(func(s *flags.Settings) { s.Journal = folder }) }

// TracerProvider sends the rank's spans to the application's provider, in place of
// the one that the OTEL_* variables describe. Shut it down after Close.
// docs/observability.md describes the spans, and which operations get them.
func TracerProvider(provider trace.TracerProvider) Option {
	return newOption(func(o *options) { o.providers.Tracer = provider })
}

// MeterProvider is [TracerProvider] for metrics. Close flushes the provider, and then stops reporting the rank's counts
// to it.
func MeterProvider(provider metric.MeterProvider) Option {
	return newOption(func(o *options) { o.providers.Meter = provider })
}

// Interfaces is -ll:interfaces: where the rank listens, as in "ib*" or "10.1.0.0/16".
func Interfaces(patterns ...string) Option {
	return set(func(s *flags.Settings) { s.Interfaces = patterns })
}

// TCPStreams is -ll:tcp_streams: how many connections carry large copies to a peer through each
// interface. More than one helps on a network that caps the rate of each flow.
func TCPStreams(n int) Option { return set(func(s *flags.Settings) { s.TCPStreams = n }) }

// Ports is -ll:ports: the rank listens only on the TCP ports from low to high, both included.
func Ports(low, high int) Option {
	return set(func(s *flags.Settings) { s.Ports = transport.Ports{Low: low, High: high} })
}

// TLS is -ll:tls: whether connections over TCP are encrypted.
func TLS(on bool) Option { return set(func(s *flags.Settings) { s.TLS = on }) }

// Rendezvous makes the process a rank of a job that the application has formed by its own
// means, such as MPI. Init then looks for no launcher.
//
// Init calls allGather once, on the calling goroutine. Like MPI_Allgather, allGather must fill
// all with each rank's own bytes, in the order of the ranks; every rank passes the same number
// of bytes. It should return when ctx ends. The job's secret passes through it, so set
// SLUICE_TOKEN too if others can read that traffic.
func Rendezvous(rank, size int, allGather func(ctx context.Context, own, all []byte) error) Option {
	return newOption(func(o *options) {
		o.job = func(context.Context) (rendezvous.Job, error) {
			// Claim the launcher's rank, if there is one, only so that a child process cannot join as that rank.
			_ = rendezvous.Claim(os.Getenv)
			return rendezvous.FromAllGather(rank, size, allGather, os.Getenv)
		}
	})
}

// applyOptions returns the defaults as the options change them. After an error it still applies the rest.
func applyOptions(given []Option) (o options, err error) {
	o = options{Settings: flags.Defaults(), job: launchedJob}
	for _, option := range given {
		if option.apply != nil {
			err = cmp.Or(err, option.apply(&o))
		}
	}
	return o, err
}
