package runtime

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	goruntime "runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/gpu/nvml"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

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

// victim keeps a rank that a test will stop or kill from judging the others, as a
// real one could not.
func victim(rank int) func(int, *environment) {
	return func(r int, env *environment) {
		if r == rank {
			env.args += " -wd:warn 1000h -wd:timeout 1000h"
		}
	}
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

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// must is for set-up that cannot fail unless the product is broken.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t tester, err, kind error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want an error that is %q", err, kind)
	}
	wantPhrases(t, err.Error(), phrases...)
}

func wantPhrases(t tester, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

func verdictOf(t tester, err error, cause watchdog.Cause) *watchdog.Report {
	t.Helper()
	var verdict *watchdog.Error
	if !errors.As(err, &verdict) || verdict.Report.Cause != cause {
		t.Fatalf("got %v, want a verdict of %s", err, cause)
	}
	return verdict.Report
}

// pending reports whether an event stays unfired for a time.
func pending(rt *Runtime, e Event, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(bg, d)
	defer cancel()
	return errors.Is(rt.Wait(ctx, e), context.DeadlineExceeded)
}

func noise(seed uint64, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

func memoryOf(rt *Runtime, onGPU bool) dma.Memory {
	if onGPU {
		return must(rt.GPUMemories())[0]
	}
	return rt.HostMemory()
}

// hostTwin returns a host region of the same shape.
func hostTwin(rt *Runtime, r dma.Region) dma.Region {
	return must(hideRegion(rt.engine.Alloc(rt.engine.HostMemory(), arith.Element{Bytes: int64(r.ElementBytes())}, r.Shape())))
}

// touch holds the owner's lock, as its own goroutine would before and after, to talk
// to the others. The race detector cannot see the order that a link imposes.
func touch(rt *Runtime, r dma.Region, f func(memory []byte)) {
	memory := must(Slice[byte](rt, r))
	rt.node.Lock()
	defer rt.node.FlushAndUnlock()
	f(memory)
}

// store sets the contents of a contiguous region, wherever it lies.
func (j *job) store(r dma.Region, data []byte) dma.Region {
	j.t.Helper()
	rt := j.ranks[r.Memory().Rank()]
	if _, onGPU := r.Memory().GPU(); !onGPU {
		touch(rt, r, func(memory []byte) { copy(memory, data) })
		return r
	}
	twin := j.store(hostTwin(rt, r), data)
	check(j.t, errors.Join(rt.Wait(bg, rt.Copy(bg, r, twin)), rt.Free(twin)))
	return r
}

func (j *job) load(r dma.Region) []byte {
	j.t.Helper()
	rt := j.ranks[r.Memory().Rank()]
	if _, onGPU := r.Memory().GPU(); !onGPU {
		var data []byte
		touch(rt, r, func(memory []byte) { data = bytes.Clone(memory) })
		return data
	}
	twin := hostTwin(rt, r)
	check(j.t, rt.Wait(bg, rt.Copy(bg, twin, r)))
	defer func() { check(j.t, rt.Free(twin)) }()
	return j.load(twin)
}

func (j *job) want(r dma.Region, data []byte) {
	j.t.Helper()
	got := j.load(r)
	if bytes.Equal(got, data) {
		return
	}
	for i := range max(len(got), len(data)) {
		if i >= min(len(got), len(data)) || got[i] != data[i] {
			j.t.Fatalf("%v differs from what it should hold, from byte %d on", r, i)
		}
	}
}

func (j *job) zeros(rank, n int) dma.Region {
	return must(Alloc[byte](j.ranks[rank], j.ranks[rank].HostMemory(), n))
}

// filled returns a host region that holds noise(seed, n).
func (j *job) filled(rank int, seed uint64, n int) dma.Region {
	return j.store(j.zeros(rank, n), noise(seed, n))
}

func span(r dma.Region, lo, hi int) dma.Region { return must(r.Sub([]int{lo}, []int{hi})) }

// A census counts what a job could leave behind in the process.
type census struct{ goroutines, descriptors, mappings int }

func takeCensus() census {
	stacks := make([]byte, 4<<20)
	stacks = stacks[:goruntime.Stack(stacks, true)]
	c := census{
		descriptors: len(must(os.ReadDir("/proc/self/fd"))),
		mappings:    bytes.Count(must(os.ReadFile("/proc/self/maps")), []byte("memfd:sluice")),
	}
	// A goroutine that has signalled its end may not have gone yet, but it is
	// runnable, or running like this one.
	for stack := range bytes.SplitSeq(stacks, []byte("\n\n")) {
		if header, _, _ := bytes.Cut(stack, []byte("\n")); !bytes.Contains(header, []byte("[run")) {
			c.goroutines++
		}
	}
	return c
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
