package runtime

import (
	"math"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/engine"
)

// An OpOption is a setting of one operation. An operation ignores those that do not apply to it, except that [Signal]
// then fails it.
type OpOption struct {
	label    string
	record   *dma.Path
	priority int32
	gpu      *dma.Memory
	limit    time.Duration
	// counter is the counter to signal, if signals is set.
	counter counter.ID
	signals bool
	// listening and message are for receives.
	listening bool
	message   *Message
	// first and more are the preconditions. Usually there is one, which then needs no allocation.
	first event.ID
	more  []event.ID
}

type opSettings struct {
	engine.Tag
	priority int32
	gpu      *dma.Memory
	limit    time.Duration
}

// After makes an operation start only once the events have fired. If one of them
// fails, the operation does nothing and fails with the same error. Several After
// options add up.
func After(events ...Event) OpOption {
	if len(events) == 0 {
		return OpOption{}
	}
	return OpOption{first: events[0].id, more: appendIDs(nil, events[1:])}
}

// Label names an operation in errors, logs and the watchdog's reports.
func Label(label string) OpOption { return OpOption{label: label} }

// RecordPath makes a copy, a fill, a reduction, a send or a receive that succeeds store the path it took in *path,
// before its event fires.
func RecordPath(path *dma.Path) OpOption { return OpOption{record: path} }

// Priority makes a task start before the tasks of lower priority that are queued on the same
// rank. The default is 0. A task that is running is never interrupted.
func Priority(priority int) OpOption {
	return OpOption{priority: int32(min(max(priority, math.MinInt32), math.MaxInt32))}
}

// OnGPU makes a task a GPU task, on one of the GPUs of the rank that runs it. Its function
// runs on a locked thread with that GPU's primary context current, and [TaskStream] gives
// it a stream. It completes when the work that it has queued on that stream has finished.
func OnGPU(memory dma.Memory) OpOption { return OpOption{gpu: &memory} }

// Expect tells the watchdog that the other ranks should soon make their part of a collective, a send or a receive.
// While such an operation waits and nothing completes, the watchdog prints its report as a warning after -wd:timeout,
// even if ranks are computing or nothing waits inside Sluice. It gives the verdict app-stalled once the operation has
// waited for limit, or within seconds if the partner of a send or a receive is in Close and has no task or message
// under way. With a limit of 0 or less it only warns. Other operations ignore this option.
func Expect(limit time.Duration) OpOption {
	if limit <= 0 {
		limit = snapshot.NoLimit
	}
	return OpOption{limit: limit}
}

func appendIDs(ids []event.ID, events []Event) []event.ID {
	for _, e := range events {
		ids = append(ids, e.id)
	}
	return ids
}

// usualPreconditions is how many preconditions fit on the stack of a submit.
const usualPreconditions = 4

// resolve merges options, and appends their preconditions to after.
func resolve(options []OpOption, after []event.ID) (s opSettings, _ []event.ID) {
	for i := range options {
		o := &options[i]
		if o.label != "" {
			s.Label = o.label
		}
		if o.record != nil {
			s.Record = openPath(o.record)
		}
		if o.priority != 0 {
			s.priority = o.priority
		}
		if o.limit != 0 {
			s.limit = o.limit
		}
		if o.gpu != nil {
			s.gpu = o.gpu
		}
		if o.signals {
			if s.Signals > 0 {
				s.Surplus = &engine.SurplusSignal{Counter: s.Counter, Next: s.Surplus}
			}
			s.Counter = o.counter
			s.Signals++
		}
		if o.first != (event.ID{}) {
			after = append(after, o.first)
		}
		after = append(after, o.more...)
	}
	return s, after
}

// resolveWithoutSignal is resolve for a kind of operation that cannot signal. It turns a Signal option into a
// precondition that has failed.
func (rt *Runtime) resolveWithoutSignal(kind ledger.Kind, options []OpOption, after []event.ID) (s opSettings, _ []event.ID) {
	s, after = resolve(options, after)
	if s.Signals > 0 {
		after = append(after, rt.engine.RefuseSignal(kind, s.Tag))
	}
	return s, after
}
