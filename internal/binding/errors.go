package binding

// #include "thread.h"
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/watchdog"
)

// setError makes err the thread's last error, unless it is nil, and returns its code.
func setError(t *C.threadState, err error) C.sluice_code {
	if err == nil {
		return C.SLUICE_OK
	}
	var report, encoded *C.char
	if verdict, found := errors.AsType[*watchdog.Error](err); found {
		text, asJSON := formatReport(verdict.Report)
		report, encoded = C.CString(text), C.CString(asJSON)
	}
	message := strings.ReplaceAll(err.Error(), "\x00", `\0`) // Another language's label or error may hold one.
	code := C.setError(t, codeOf(err), C.CString(message), report, encoded)
	if failure, found := errors.AsType[*event.Failure](err); found {
		putEvent(&t.safe, failure.Safe)
	}
	return code
}

func formatReport(report *watchdog.Report) (text, asJSON string) {
	encoded, _ := json.Marshal(report) // The watchdog has sent the report as JSON too.
	return report.String(), string(encoded)
}

// codeOf relies on the header's codes having the numbers of package fault's.
func codeOf(err error) C.sluice_code {
	ours, isOurs := errors.AsType[*fault.Error](err)
	switch {
	case isOurs && ours.Code <= fault.Limit:
		return C.sluice_code(ours.Code)
	case errors.Is(err, context.DeadlineExceeded):
		return C.SLUICE_ERR_TIMEOUT
	case errors.Is(err, context.Canceled):
		return C.SLUICE_ERR_INTERRUPTED
	}
	return C.SLUICE_ERR_SYSTEM
}

// lastError returns the error of a task whose function has returned a code on this thread. Sluice's errors keep their kind.
func lastError(t *C.threadState, code C.sluice_code) error {
	if code != t.code {
		return fmt.Errorf("its function returned %s (%d), which is not its thread's last error; use sluice_task_fail to give a reason",
			C.GoString(C.sluice_code_name(code)), int32(code))
	}
	err := &fault.Error{Code: fault.Code(code), Text: C.GoString(t.message)}
	switch {
	case code == C.SLUICE_ERR_TASK || code > C.SLUICE_ERR_LIMIT:
		return errors.New(err.Text)
	case code == C.SLUICE_ERR_VERDICT:
		verdict := &watchdog.Error{Report: &watchdog.Report{}}
		_ = json.Unmarshal([]byte(C.GoString(t.json)), verdict.Report) // setError wrote it.
		err.Cause = verdict
	}
	return err
}
