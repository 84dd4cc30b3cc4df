package task

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
	"github.com/sluice/sluice/watchdog"
)

// In a job of three, an argument of longBytes is too long for a frame, one of halfWindowBytes takes half the credit,
// and one of largeBytes needs room.
const (
	longBytes       = 10_000
	halfWindowUnits = 2048
	halfWindowBytes = (halfWindowUnits - 1) * wire.TaskUnitBytes
	largeBytes      = halfWindowUnits * wire.TaskUnitBytes
)

func pattern(size int) []byte { return bytes.Repeat([]byte("abcdefg"), size/7+1)[:size] }

// A script drives the Engine of rank 0, which has one worker, in a job of three. Ranks 1 and 2 are scripted peers.
type script struct {
	*testpeer.Job
	t      *testing.T
	core   *ops.Core
	engine *Engine

	mu sync.Mutex
	// started holds the tasks that have started, until expectStart takes them.
	started []*running
}

type scriptKey struct{}

func runScript(t *testing.T, f func(t *testing.T, s *script)) {
	t.Helper()
	testpeer.Run(t, testpeer.Config{Ranks: 3}, func(t *testing.T, job *testpeer.Job) {
		rank := job.Rank(0)
		s := &script{Job: job, t: t, core: ops.NewCore(rank.Node, rank.Ledger, job.Incarnations, 1<<20)}
		s.engine = NewEngine(context.WithValue(context.Background(), scriptKey{}, s), s.core, 1, nil)
		t.Cleanup(func() {
			s.core.Halt()
			if err := s.engine.Close(context.Background()); err != nil {
				t.Error(err)
			}
		})
		job.Start()
		f(t, s)
	})
}

// A running is a call of the function of scripted. It returns only when the test says so, even if it is canceled.
type running struct {
	ctx      context.Context
	argument []byte
	last     chan func() ([]byte, error)
}

var scripted = &Definition{
	Name: "scripted", Signature: "func(bytes) bytes",
	Run: func(ctx context.Context, argument []byte) ([]byte, error) {
		s := ctx.Value(scriptKey{}).(*script)
		r := &running{ctx: ctx, argument: argument, last: make(chan func() ([]byte, error))}
		s.mu.Lock()
		s.started = append(s.started, r)
		s.mu.Unlock()
		select {
		case f := <-r.last:
			return f()
		case <-s.t.Context().Done():
			return nil, nil
		}
	},
}

func init() {
	if err := Register(scripted); err != nil {
		panic(err)
	}
}

func (s *script) takeStarted() []*running {
	s.Settle()
	s.mu.Lock()
	defer s.mu.Unlock()
	started := s.started
	s.started = nil
	return started
}

// expectStart returns the one task that has started since the last call, which must have the given argument.
func (s *script) expectStart(argument []byte) *running {
	s.t.Helper()
	started := s.takeStarted()
	if len(started) != 1 {
		s.t.Fatalf("%d tasks have started, want one", len(started))
	}
	if got := started[0].argument; !bytes.Equal(got, argument) {
		s.t.Fatalf("the task has the argument %.20q of %d B, want %.20q of %d B", got, len(got), argument, len(argument))
	}
	return started[0]
}

func (s *script) expectNoStart() {
	s.t.Helper()
	if started := s.takeStarted(); len(started) > 0 {
		s.t.Fatalf("a task has started, with the argument %.20q", started[0].argument)
	}
}

// finish makes a task's function return.
func (s *script) finish(r *running, result []byte, err error) {
	r.last <- func() ([]byte, error) { return result, err }
	s.Settle()
}

// A spawned is a task that rank 0 has requested.
type spawned struct {
	id       event.ID
	argument []byte
	result   []byte
}

func (s *script) spawn(rank int, argument []byte) *spawned {
	return s.spawnUnder(s.t.Context(), rank, argument)
}

func (s *script) spawnUnder(ctx context.Context, rank int, argument []byte) *spawned {
	task := &spawned{argument: argument}
	task.id = s.engine.Spawn(ctx, &Call{Definition: scripted, Rank: rank, Argument: slices.Clone(argument), Result: &task.result, GPU: -1}, nil)
	s.Settle()
	return task
}

func (s *script) wait(id event.ID) *testpeer.Call {
	return s.Go(func() error { return s.core.WaitFor(s.t.Context(), id) })
}

// cancel returns a wait until the task's memory is safe.
func (s *script) cancel(task *spawned) *testpeer.Call {
	return s.wait(s.core.Cancel([]event.ID{task.id}))
}

// verdict applies a verdict that does not end the job.
func (s *script) verdict(cause watchdog.Cause, culprits ...int) {
	s.core.ApplyVerdict(&watchdog.Report{Cause: cause, Culprits: culprits}, false)
	s.Settle()
}

// spawnBody encodes the spawn of a root task.
func spawnBody(d *Definition, requester int32, number uint64, argument []byte) []byte {
	b := numberBody(number).Uint64(d.nameHash).Uint32(d.signatureHash).Int32(0).Int32(-1).Int64(0).Int32(requester).Uint64(number)
	return append(ops.AppendOrigin(b, &ledger.Info{}), argument...)
}

func (task *spawned) body() []byte { return spawnBody(scripted, 0, task.id.Number, task.argument) }

func resultBody(number uint64, result []byte, err *fault.Error) []byte {
	return append(wire.AppendError(numberBody(number), err), result...)
}

func numberBody(number uint64) wire.Body { return wire.Body(nil).Uint64(number) }
func askRoomBody(bytes int) []byte       { return wire.Body(nil).Int64(int64(bytes)).Int32(0) }

// expectMessage ends the test unless rank 1's next item has exactly that kind and payload.
func (s *script) expectMessage(kind wire.Kind, want []byte) {
	s.t.Helper()
	if got := s.Peer(1).ExpectItem(kind); !bytes.Equal(got.Payload, want) {
		s.t.Fatalf("rank 1 has a message of %d B that differs from the %d B expected", len(got.Payload), len(want))
	}
}
