package runtime

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/observe/logging"
	"github.com/sluice/sluice/internal/observe/telemetry"
	"github.com/sluice/sluice/internal/task/codec"
	"github.com/sluice/sluice/internal/untyped"
	"github.com/sluice/sluice/watchdog"
)

// Init gives up on the other ranks, or on the CUDA driver, after minStartTimeout or -wd:timeout, whichever is longer.
const minStartTimeout = time.Minute

// Init joins this process to its job, and returns once every rank has. It takes
// Sluice's flags from args, which should not include the program's name, and
// leaves the rest in [Runtime.Args]. Its last step is to call the functions of any [Setup]
// options. ctx bounds only the call.
func Init(ctx context.Context, args []string, options ...Option) (*Runtime, error) {
	if embedded, ok := rendezvous.EmbeddedRankOf(ctx); ok {
		return start(ctx, embeddedEnvironment(embedded), args, options)
	}
	if host := untyped.HostOf(ctx); host != nil {
		options = append([]Option{hostOption(host)}, options...)
	}
	job, err := findJob(ctx, args, options)
	if err != nil {
		return nil, err
	}
	env := processEnvironment(job)
	env.ownsProcess = true
	return start(ctx, env, args, options)
}

// hostOption applies the settings of a program in another language.
func hostOption(host *untyped.Host) Option {
	return Option{func(o *options) error {
		o.host = host
		parsed, err := flags.ParseDefaults(o.Settings, host.Flags)
		if err == nil {
			o.Settings = parsed
		}
		return err
	}}
}

func launchedJob(ctx context.Context) (rendezvous.Job, error) {
	if err := rendezvous.Claim(os.Getenv); err != nil {
		return rendezvous.Job{}, err
	}
	return rendezvous.Detect(ctx, os.Getenv)
}

// findJob finds this process's job. It runs before the settings are checked, so that the launcher learns of a rank that
// fails on a bad flag.
func findJob(ctx context.Context, args []string, given []Option) (rendezvous.Job, error) {
	o, _ := applyOptions(given) // configure reports the error.
	s := flags.Defaults()
	if parsed, err := flags.Parse(o.Settings, os.Getenv("SLUICE_ARGS"), slices.Concat(o.parsed, args)); err == nil {
		s = parsed.Settings
	}
	ctx, cancel := context.WithTimeout(ctx, max(minStartTimeout, s.Timeout))
	defer cancel()
	ctx, stop := rendezvous.Watch(ctx, s.Warn, logging.Stderr())
	defer stop()
	job, err := o.job(ctx)
	if err != nil {
		return job, fault.New(fault.Usage, "%w", err)
	}
	return job, nil
}

// A builder holds a Runtime's parts while they are being made.
type builder struct {
	*Runtime
	env        environment
	givenFlags string // The flags that produced settings, for the journal.
	onReport   func(*watchdog.Report)
	providers  telemetry.Providers
	// host is nil if the application is in Go.
	host *untyped.Host
	// undo releases what has been acquired, should a later step fail.
	undo []func()

	// own is what this rank tells the others.
	own   membership.Member
	space *mem.Space
	bell  transport.Bell
}

// start makes a Runtime in five steps: it reads the settings, acquires this rank's resources,
// exchanges addresses with the other ranks, assembles the parts, and makes the application's state.
func start(ctx context.Context, env environment, args []string, options []Option) (_ *Runtime, err error) {
	b := &builder{Runtime: &Runtime{closed: make(chan struct{}), job: env.job}, env: env, bell: transport.NewBell()}
	b.onFailure(env.job.Launcher.Close)
	defer func() {
		if err != nil {
			for _, undo := range slices.Backward(b.undo) {
				undo()
			}
		}
	}()
	if err := b.configure(args, options); err != nil {
		return nil, fault.New(fault.Usage, "%w", err)
	}
	if err := b.acquire(ctx); err != nil {
		return nil, transport.ExplainShortage(err)
	}
	if err := b.join(ctx); err != nil {
		return nil, err
	}
	b.assemble()
	b.logs.Sync()
	b.undo = nil // From here on, Close releases everything.
	if err := b.makeStates(ctx); err != nil {
		return nil, err
	}
	if b.host != nil {
		b.host.Rank = &b.untyped
	}
	return b.Runtime, nil
}

func (b *builder) onFailure(release func() error) { b.undo = append(b.undo, func() { _ = release() }) }

func (b *builder) configure(args []string, given []Option) error {
	base, err := applyOptions(given)
	if err != nil {
		return err
	}
	parsed, err := flags.Parse(base.Settings, b.env.args, slices.Concat(base.parsed, args))
	if err != nil {
		return err
	}
	b.settings, b.args, b.givenFlags = &parsed.Settings, parsed.Rest, parsed.Given
	b.onReport, b.providers, b.states, b.host = base.onReport, base.providers, base.states, base.host
	return b.openLogs(base.logger, parsed.Notice)
}

// acquire does all that can fail on this rank alone, before any other relies on it.
func (b *builder) acquire(ctx context.Context) (err error) {
	s := b.settings
	b.driver, b.noGPU, err = openDriver(ctx, &b.env, s)
	if err != nil {
		return err
	}
	b.pool, err = link.NewPool(s.BufferCount, s.BufferSize, s.Reclaim)
	if err != nil {
		return fault.New(fault.Memory, "%w", err)
	}
	b.onFailure(b.pool.Close)
	b.space, err = mem.NewSpace(s.HostLimit, b.env.memory)
	if err != nil {
		return err
	}
	b.undo = append(b.undo, b.space.Close)
	if b.driver != nil {
		b.own.GPUs = membership.RequestGPUs(s, b.driver.UUIDs())
	}
	b.interfaces, err = b.own.ChooseIPs(b.job.MultiHost, s.Interfaces, b.gpuAddresses)
	if err != nil {
		return err
	}
	b.listeners, err = b.env.listen(networks.Config{Settings: s, Job: &b.job, IPs: b.own.IPs, Bell: b.bell, RDMAPorts: b.env.rdmaPorts})
	if err != nil {
		return err
	}
	b.onFailure(b.listeners.Watchdog.Close)
	for _, t := range b.listeners.Data {
		b.onFailure(t.Close)
	}
	return nil
}

// newIncarnation returns a random number other than 0. It asks the kernel, because Go seeds its own generator from bytes
// that are the same in all the processes that one parent forks.
func newIncarnation() uint32 {
	var random [4]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return max(binary.LittleEndian.Uint32(random[:]), 1)
}

// describe completes b.own.
func (b *builder) describe() {
	own, env := &b.own, &b.env
	own.Version, own.Incarnation = wire.Version, newIncarnation()
	own.BootID, own.Node, own.Container, own.Cores = env.bootID, b.job.Node, env.container, env.cores
	own.TLS, own.Contact = b.settings.TLS, membership.OwnContact(b.listeners.Watchdog.Addr())
	own.Mappable, own.Memory = networks.Allows(b.settings, flags.SHM), b.space.Address()
	if env.changeMemoryAddress != nil {
		env.changeMemoryAddress(&own.Memory)
	}
	for _, t := range b.listeners.Data {
		own.Addrs[t.Network()] = t.Addr()
	}
}

// join gives this rank's description to all the others, and sets b.members from theirs.
func (b *builder) join(ctx context.Context) error {
	s, job := b.settings, &b.job
	b.describe()
	limit := max(minStartTimeout, s.Timeout)
	timed, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	timed, stop := rendezvous.Watch(timed, s.Warn, b.env.stderr)
	defer stop()
	var bodies [][]byte
	err := job.Bootstrap(timed, b.own.IPs)
	if err == nil {
		bodies, err = job.Launcher.Exchange(timed, codec.Append(nil, &b.own), s.Action != flags.ActionExit)
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("%w after %v; if ranks take that long to call Init, raise -wd:timeout", err, limit)
	}
	if err != nil {
		return fmt.Errorf("rank %d cannot join the job: %w", job.Rank, transport.ExplainShortage(err))
	}
	members := make([]membership.Member, len(bodies))
	for rank, body := range bodies {
		// Only the version can be trusted until it has been compared.
		if m := &members[rank]; codec.Decode(body, m) != nil || m.Version != wire.Version {
			return fault.New(fault.Usage, "rank %d speaks protocol %d and rank %d speaks %d; build every rank with the same Sluice",
				job.Rank, wire.Version, rank, m.Version)
		}
	}
	b.members, err = membership.NewTable(members, job.Rank)
	if err != nil {
		return fault.New(fault.Usage, "%w", err)
	}
	job.Started(b.members.JobID(), s.Grace)
	return nil
}
