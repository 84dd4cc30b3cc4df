package runtime

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/gpu/nvml"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestMain(m *testing.M) {
	oteltest.ClearEnvironment()
	// A test that counts the process's memory or goroutines, or sets its environment, must
	// not be parallel.
	testenv.Parallel(4)
	m.Run()
}

// shareCores makes a long test parallel, except under the race detector. There a bubble leaves
// the process one core, and the ranks of several tests can silence one of theirs for seconds.
func shareCores(t *testing.T) {
	if !testenv.Race {
		t.Parallel()
	}
}

var bg = context.Background()

// A tester is a testing.T or a rapid.T.
type tester interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// A spec describes a job whose ranks all live in the test's process.
type spec struct {
	ranks, nodes int
	args         string
	// simBytes, unless 0, puts the job on a simulated network whose connections
	// hold that many bytes.
	simBytes int
	// cuda is a stand-in driver. Without one, ranks have no GPU.
	cuda    string
	adjust  func(rank int, env *environment)
	options []Option
}

type job struct {
	t      tester
	ranks  []*Runtime
	stderr transcript
	// data and control are the simulated endpoints of each rank.
	data, control []*sim.Endpoint
	exits         chan int
	closed        bool
}

type transcript struct {
	// ranks have their queued log lines written before the text is read.
	ranks []*Runtime

	testenv.Output
}

func (w *transcript) String() string {
	for _, rt := range w.ranks {
		if rt != nil {
			rt.logs.Sync()
		}
	}
	return w.Output.String()
}

// noProcessorTime is for a fake clock, which has nothing to do with the time that the test takes.
func noProcessorTime() time.Duration { return 0 }

func tryJob(t tester, s spec) (*job, []error) {
	j := &job{
		t: t, ranks: make([]*Runtime, s.ranks), exits: make(chan int, s.ranks),
		data: make([]*sim.Endpoint, s.ranks), control: make([]*sim.Endpoint, s.ranks),
	}
	j.stderr.ranks = j.ranks
	network := sim.NewNetwork(s.simBytes)
	places := rendezvous.InProcess(s.ranks, max(s.nodes, 1))
	return j, j.each(func(rank int) (err error) {
		env := processEnvironment(places[rank])
		env.args, env.stderr, env.cuda = s.args, &j.stderr, s.cuda
		env.sensors = func(string) (nvml.Sensor, error) { return nil, nil } // There is no sensor, and nothing to say of that.
		env.exit = func(status int) { j.exits <- status }
		env.memory.Caps = func() []cgroup.Cap { return nil } // Some tests have regions that must stay sparse.
		if s.cuda == "" {
			env.cuda = "/no/such/libcuda.so.1"
		}
		if s.simBytes > 0 {
			env.spin, env.processorTime = 0, noProcessorTime
			env.listen = func(config networks.Config) (networks.Listeners, error) {
				j.data[rank], j.control[rank] = network.Listen(config.Bell), network.Listen(nil)
				return networks.Listeners{Data: []transport.Transport{j.data[rank]}, Watchdog: j.control[rank]}, nil
			}
		}
		if s.adjust != nil {
			s.adjust(rank, &env)
		}
		j.ranks[rank], err = start(bg, env, nil, s.options)
		return err
	})
}

// newJob starts a job. Unless the test closes it, it must end cleanly and silently.
func newJob(t tester, s spec) *job {
	t.Helper()
	j, errs := tryJob(t, s)
	check(t, errors.Join(errs...))
	t.Cleanup(func() {
		if j.closed {
			return
		}
		if err := errors.Join(j.close()...); err != nil {
			t.Errorf("Close: %v", err)
		}
		said := j.stderr.String()
		if s.cuda != "" && strings.Contains(s.args, "-gex:obcount") {
			said = gputest.WithoutAdvice(said)
		}
		if said != "" {
			t.Errorf("a healthy job printed:\n%s", said)
		}
	})
	return j
}

// simulate runs a test under a fake clock, with every rank on a node of its own.
func simulate(t *testing.T, s spec, test func(t *testing.T, j *job)) {
	t.Helper()
	if s.simBytes == 0 {
		s.simBytes = 16 << 10
	}
	if s.nodes == 0 {
		s.nodes = s.ranks
	}
	testenv.Bubble(t, func(t *testing.T) { test(t, newJob(t, s)) })
}

// onEveryNetwork runs a test on shared memory, on TCP and on the simulated network.
func onEveryNetwork(t *testing.T, s spec, test func(t *testing.T, j *job)) {
	t.Run("shm", func(t *testing.T) { test(t, newJob(t, s)) })
	t.Run("sim", func(t *testing.T) { simulate(t, s, test) })
	s.nodes = s.ranks
	t.Run("tcp", func(t *testing.T) { test(t, newJob(t, s)) })
}

// victim keeps a rank that a test will stop or kill from judging the others, as a
// real one could not.
func victim(rank int) func(int, *environment) {
	return func(r int, env *environment) {
		if r == rank {
			env.args += " -wd:warn 1000h -wd:timeout 1000h"
		}
	}
}

func victims(ranks ...int) func(int, *environment) {
	return func(rank int, env *environment) {
		if slices.Contains(ranks, rank) {
			victim(rank)(rank, env)
		}
	}
}

// unmappable makes the ranks look as they would from separate containers.
func unmappable(_ int, env *environment) {
	env.changeMemoryAddress = func(address *memfd.Address) { address.Proof[0]++ }
}

func withCores(count int) func(int, *environment) {
	return func(_ int, env *environment) { env.cores, env.spin = membership.Cores{Count: count}, 0 }
}

func (j *job) each(f func(rank int) error) []error {
	errs := make([]error, len(j.ranks))
	var wg sync.WaitGroup
	for rank := range j.ranks {
		wg.Go(func() { errs[rank] = f(rank) })
	}
	wg.Wait()
	return errs
}

func (j *job) all(f func(rt *Runtime) error) {
	j.t.Helper()
	check(j.t, errors.Join(j.each(func(rank int) error { return f(j.ranks[rank]) })...))
}

// asProgram runs main on every rank, and must close them. Unlike with each, no goroutine is left
// waiting for the others, which would keep the watchdog from proving a standstill.
func (j *job) asProgram(main func(rt *Runtime) error) []error {
	j.closed = true
	errs := make([]error, len(j.ranks))
	var others sync.WaitGroup
	for _, rt := range j.ranks[1:] {
		others.Go(func() { errs[rt.Rank()] = main(rt) })
	}
	errs[0] = main(j.ranks[0])
	others.Wait()
	return errs
}

func closeAfter(rt *Runtime, err error) error { return errors.Join(err, rt.Close()) }

// close closes every rank, and checks that each has all its buffers back.
func (j *job) close() []error {
	j.closed = true
	return j.each(func(rank int) error {
		err := j.ranks[rank].Close()
		if held := j.ranks[rank].Stats().Pool.InUse; held != 0 {
			j.t.Errorf("rank %d holds %d buffers after Close", rank, held)
		}
		return err
	})
}

// abandon closes a job that has had a fault, without asking its ranks to agree.
func (j *job) abandon() {
	for _, rt := range j.ranks {
		rt.monitor.NoteJobIsQuiet()
		rt.core.Halt()
	}
	j.close()
}

func (j *job) hold(rank int, held bool) {
	j.data[rank].Hold(held)
	j.control[rank].Hold(held)
}

func (j *job) kill(rank int) {
	j.control[rank].Kill()
	j.data[rank].Kill()
}

// firewall resets a rank's connections and refuses new ones, or lets them through again.
func (j *job) firewall(rank int, on bool) {
	j.control[rank].Refuse(on)
	j.data[rank].Refuse(on)
	if on {
		j.control[rank].Cut()
		j.data[rank].Cut()
	}
}

// freeze stops a rank's data path, whatever its transport, until thaw is called.
func (j *job) freeze(rank int) (thaw func()) {
	j.ranks[rank].node.Lock()
	return j.ranks[rank].node.FlushAndUnlock
}

// wrapWatchdog puts something around a rank's simulated watchdog endpoint.
func wrapWatchdog(env *environment, wrap func(transport.Endpoint) transport.Endpoint) {
	listen := env.listen
	env.listen = func(config networks.Config) (networks.Listeners, error) {
		l, err := listen(config)
		l.Watchdog = wrap(l.Watchdog)
		return l, err
	}
}

const starving = "-gex:reclaim 0 -gex:obcount 1 "

// starvePool has rank 0, of a job with one buffer that is never reclaimed, draw an obcount verdict.
func starvePool(t *testing.T, j *job, options ...OpOption) *watchdog.Report {
	t.Helper()
	rt, src := j.ranks[0], j.zeros(0, 8)
	check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), src)))
	return verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(2, 8), src, options...)), watchdog.OBCount)
}
