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

// Most tests of this package run a whole job, with all its ranks in the test's process. The harness is in these files:
//
//   - harness_test.go starts a job on real sockets or on a simulated network, injects faults, and closes it.
//   - harness_assert_test.go checks errors, verdicts and output.
//   - harness_region_test.go and harness_model_test.go make regions and check their contents.
//   - harness_placement_test.go repeats a test for each kind of copy, memory and network.
//   - harness_task_test.go has the tasks that several files use.
//   - harness_gpu_test.go and harness_rdma_test.go add stand-in GPUs and a stand-in RDMA network.
//
// The other files are named by subject. recovery_* tests what still works after a verdict, random_* compares random
// workloads with a simple model, and simulator_* is the fault simulator, which simulator_test.go describes.

func TestMain(m *testing.M) {
	oteltest.ClearEnvironment()
	// A test that counts the process's memory or goroutines, or sets its environment, must not be parallel.
	testenv.Parallel(4)
	m.Run()
}

// shareCores makes a long test parallel, except under the race detector. There, testenv.Bubble limits the process to
// one core, and the ranks of several tests could keep one rank from running for seconds.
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
	// If simBytes is not 0, the job runs on a simulated network whose connections each buffer that many bytes.
	simBytes int
	// cuda is the path of a stand-in driver. Without one, the ranks have no GPU.
	cuda    string
	adjust  func(rank int, env *environment)
	options []Option
}

// A job is the ranks that one test has started.
type job struct {
	t      tester
	ranks  []*Runtime
	stderr transcript
	// data and control are each rank's simulated endpoints, for its links and for its watchdog.
	data, control []*sim.Endpoint
	network       *sim.Network
	exits         chan int
	closed        bool
	// poolIsTooSmall is set if the job's GPUs may well wait for output buffers. A job that runs for long enough says so.
	poolIsTooSmall bool
}

// A transcript collects what the ranks of a job print.
type transcript struct {
	// String first makes these ranks write their queued log lines.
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

// noProcessorTime replaces the process's CPU time under a fake clock, where the real figure would be meaningless.
func noProcessorTime() time.Duration { return 0 }

// tryJob starts the ranks of a job, and returns the error of each.
func tryJob(t tester, s spec) (*job, []error) {
	j := &job{
		t: t, ranks: make([]*Runtime, s.ranks), exits: make(chan int, s.ranks),
		data: make([]*sim.Endpoint, s.ranks), control: make([]*sim.Endpoint, s.ranks),
	}
	j.stderr.ranks = j.ranks
	j.network = sim.NewNetwork(s.simBytes)
	places := rendezvous.InProcess(s.ranks, max(s.nodes, 1))
	return j, j.each(func(rank int) (err error) {
		env := processEnvironment(places[rank])
		env.args, env.stderr, env.cuda = s.args, &j.stderr, s.cuda
		env.sensors = func(string) (nvml.Sensor, error) { return nil, nil } // The ranks have no NVML, and do not warn of that.
		env.exit = func(status int) { j.exits <- status }
		env.memory.Caps = func() []cgroup.Cap { return nil } // Some tests have regions that must stay sparse.
		if s.cuda == "" {
			env.cuda = "/no/such/libcuda.so.1"
		}
		if s.simBytes > 0 {
			env.spin, env.processorTime = 0, noProcessorTime
			env.listen = func(config networks.Config) (networks.Listeners, error) {
				j.data[rank], j.control[rank] = j.network.Listen(config.Bell), j.network.Listen(nil)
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

// newJob starts a job. Unless the test closes the job itself, the job must close without an error or any output.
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
		printed := j.stderr.String()
		if s.cuda != "" && strings.Contains(s.args, "-gex:obcount") {
			printed = gputest.WithoutAdvice(printed)
		}
		if printed != "" {
			t.Errorf("a healthy job printed:\n%s", printed)
		}
	})
	return j
}

// simulate runs a test on the simulated network under a fake clock. By default, every rank has a host of its own.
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

// noTimeouts keeps the watchdog from reporting a rank that a test stalls on purpose.
const noTimeouts = "-wd:warn 1000h -wd:timeout 1000h"

// victim is for spec.adjust, and names the ranks that a test will stop or kill. Their goroutines keep running, so it
// turns off their timeouts. A process that had really stopped could not report the others.
func victim(ranks ...int) func(int, *environment) {
	return func(rank int, env *environment) {
		if slices.Contains(ranks, rank) {
			env.args += " " + noTimeouts
		}
	}
}

// unmappable keeps the ranks from mapping each other's memory, as if they were in separate containers. It is for
// spec.adjust.
func unmappable(_ int, env *environment) {
	env.changeMemoryAddress = func(address *memfd.Address) { address.Proof[0]++ }
}

func withCores(count int) func(int, *environment) {
	return func(_ int, env *environment) { env.cores, env.spin = membership.Cores{Count: count}, 0 }
}

// each calls f for every rank concurrently, and returns the error of each call.
func (j *job) each(f func(rank int) error) []error {
	errs := make([]error, len(j.ranks))
	var wg sync.WaitGroup
	for rank := range j.ranks {
		wg.Go(func() { errs[rank] = f(rank) })
	}
	wg.Wait()
	return errs
}

// all calls f for every rank concurrently, and ends the test if any call fails.
func (j *job) all(f func(rt *Runtime) error) {
	j.t.Helper()
	check(j.t, errors.Join(j.each(func(rank int) error { return f(j.ranks[rank]) })...))
}

// asProgram runs main on every rank, and main must close its rank. Unlike each, it runs rank 0 on the calling
// goroutine. A goroutine that waited outside Sluice would keep the watchdog from proving a standstill.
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

// abandon closes a job after a fault, without the steps of Close that need all its ranks.
func (j *job) abandon() {
	for _, rt := range j.ranks {
		rt.monitor.NoteJobIsQuiet()
		rt.core.Halt()
	}
	j.close()
}

// hold stops or resumes a simulated rank's traffic, as if its process were stopped.
func (j *job) hold(rank int, held bool) {
	j.data[rank].Hold(held)
	j.control[rank].Hold(held)
}

// kill closes a simulated rank's connections and refuses new ones, as if its process had died.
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

// breakLinkToRank0 makes a rank close that link for good, as after an error that no new connection can cure.
func (j *job) breakLinkToRank0(rank int) {
	node := j.ranks[rank].node
	node.Lock()
	defer node.FlushAndUnlock()
	node.Peer(0).Break(errors.New("the test has broken it"))
}

// freeze stops a rank's data path, whatever its transport, until thaw is called.
func (j *job) freeze(rank int) (thaw func()) {
	j.ranks[rank].node.Lock()
	return j.ranks[rank].node.FlushAndUnlock
}

// wrapListeners lets change replace a rank's listeners once they are open.
func wrapListeners(env *environment, change func(*networks.Listeners, networks.Config)) {
	listen := env.listen
	env.listen = func(config networks.Config) (networks.Listeners, error) {
		l, err := listen(config)
		if err == nil {
			change(&l, config)
		}
		return l, err
	}
}

// wrapData wraps the data transport of a rank on the simulated network.
func wrapData(env *environment, wrap func(transport.Transport) transport.Transport) {
	wrapListeners(env, func(l *networks.Listeners, _ networks.Config) { l.Data[0] = wrap(l.Data[0]) })
}

// wrapWatchdog wraps the endpoint of a rank's watchdog.
func wrapWatchdog(env *environment, wrap func(transport.Endpoint) transport.Endpoint) {
	wrapListeners(env, func(l *networks.Listeners, _ networks.Config) { l.Watchdog = wrap(l.Watchdog) })
}

// starving gives each rank one output buffer, which is never reclaimed.
const starving = "-gex:reclaim 0 -gex:obcount 1 "

// starvePool causes an obcount verdict on rank 0, and returns its report. The job must have the flags in starving.
func starvePool(t *testing.T, j *job, options ...OpOption) *watchdog.Report {
	t.Helper()
	rt, src := j.ranks[0], j.zeros(0, 8)
	check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), src)))
	return verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(2, 8), src, options...)), watchdog.OBCount)
}
