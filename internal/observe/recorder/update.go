package recorder

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/observe/journal"
)

const (
	batchOperations = 128
	// keptText bounds a label or an error.
	keptText = 256
)

// marks say how much of the account the journal has.
type marks struct {
	history     time.Duration
	verdict     *journal.Verdict
	quick, slow uint64
	// batch holds the slow operations of the last batch, which is not full.
	batch   []journal.Operation
	batches int
}

// gather adds to an update what has changed since the last.
func (r *Recorder) gather(u *journal.Update, written *marks) {
	a := r.Account()
	r.mu.Lock()
	if at := r.history.latest(); at != written.history {
		u.History, written.history = slices.Clone(r.history.samples), at
	}
	r.mu.Unlock()
	if a.Verdict != written.verdict {
		u.Verdict, written.verdict = a.Verdict, a.Verdict
	}
	if quick := r.config.Ledger.Past(false, 0); len(quick) > 0 && quick[len(quick)-1].Serial != written.quick {
		u.Latest, written.quick = make([]journal.Operation, len(quick)), quick[len(quick)-1].Serial
		for i := range quick {
			u.Latest[i] = r.operation(&quick[i])
		}
	}
	u.Slow = map[int][]journal.Operation{}
	for _, op := range r.config.Ledger.Past(true, written.slow) {
		written.batch, written.slow = append(written.batch, r.operation(&op)), op.Serial
		if u.Slow[written.batches] = written.batch; len(written.batch) == batchOperations {
			written.batch, written.batches = nil, written.batches+1
		}
	}
	u.State, a.State.Slow = &a.State, written.slow
}

func (r *Recorder) operation(e *ledger.Ended) journal.Operation {
	began := r.config.Identity.Began
	op := journal.Operation{
		Kind: e.Kind, Requester: e.Requester, Number: e.Number, Label: shorten(e.Label), Site: e.Site, Copy: e.Copy, Task: e.Task,
		TraceID: e.TraceID, Began: e.Began.Sub(began), Ended: e.Ended.Sub(began),
	}
	if e.Span.ID.IsValid() {
		op.SpanID = e.Span.ID.String()
	}
	if e.Err != nil {
		op.Error = shorten(e.Err.Error())
	} else if e.Path != 0 {
		op.Path = r.config.PathName(e.Path)
	}
	return op
}

func shorten(text string) string {
	if len(text) <= keptText {
		return text
	}
	return strings.ToValidUTF8(text[:keptText], "") + "…"
}
