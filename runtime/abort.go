package runtime

import (
	"errors"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/watchdog"
)

// Abort ends the job because this rank cannot go on, as MPI_Abort does. The watchdog prints
// one report with the cause [watchdog.Aborted] and the text of err, and every operation of
// every rank fails with both. After -wd:grace the ranks that have not ended by themselves
// exit with status 70, under "-wd:action error" and "warn" too.
//
// Abort returns once the other ranks have been told, so the program may exit at once, with or
// without Close. Its result wraps both err and the verdict. Any goroutine or task may call it.
//
// If this rank has closed, or a verdict has already ended its part in the job, Abort just returns err.
func (rt *Runtime) Abort(err error) error { return rt.abort(err, ledger.Caller()) }

func (rt *Runtime) abort(err error, site ledger.Site) error {
	if err == nil {
		err = errors.New("Abort was called with a nil error")
	}
	if rt.core.LocalPairError(rt.Rank(), rt.Rank()) != nil {
		return err
	}
	rt.monitor.Abort(err.Error(), site)
	<-rt.core.Halted()
	verdict := rt.core.LocalPairError(rt.Rank(), rt.Rank())
	if verdict.Code != fault.Verdict {
		return err
	}
	text := verdict.Text
	if report := verdict.Report(); report.Cause != watchdog.Aborted || report.Culprits[0] != rt.Rank() {
		text = err.Error() + "; meanwhile the job ended with " + text
	}
	return &fault.Error{Code: fault.Verdict, Text: text, Cause: errors.Join(verdict.Cause, err)}
}
