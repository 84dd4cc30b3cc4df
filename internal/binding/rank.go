package binding

// #include "thread.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/untyped"
	"github.com/sluice/sluice/runtime"
)

// A rank is what a sluice_runtime names.
type rank struct {
	*untyped.Rank
	rt     *runtime.Runtime
	handle C.sluice_runtime
	world  C.sluice_group

	startTasks    func()
	notifications notifications
	// stopWatchingHandlers is called when the rank is released.
	stopWatchingHandlers func()

	// The first sluice_leave or sluice_close uses leaving. left is closed once leaveErr is set.
	leaving  sync.Once
	left     chan struct{}
	leaveErr error
	// released is set once the rank's handles have ended. The lock of handles guards it.
	released bool
}

// ranks maps each open *runtime.Runtime to its *rank, for tasks.
var ranks sync.Map

func newRank(rt *runtime.Runtime, parts *untyped.Rank) *rank {
	r := &rank{Rank: parts, rt: rt, startTasks: sync.OnceFunc(parts.Tasks.Release), left: make(chan struct{})}
	r.notifications.init()
	r.handle.id = newHandle(r)
	r.world.id = newHandle(&group{rank: r, group: parts.Collectives.World()})
	ranks.Store(rt, r)
	newestRank.Store(r)
	return r
}

func (r *rank) owner() *rank { return r }

// version is a package variable so that LeakSanitizer, which does not search Go's heap, finds the text in use.
var version *C.char

var findVersion = sync.OnceFunc(func() {
	info, _ := debug.ReadBuildInfo()
	version = C.CString(cmp.Or(cmp.Or(info, &debug.BuildInfo{}).Main.Version, "(devel)"))
})

//export goVersion
func goVersion() *C.char {
	findVersion()
	return version
}

//export goStartTasks
func goStartTasks(t *C.threadState, rt C.sluice_runtime) C.sluice_code {
	c := begin(t, rt)
	if c.err == nil {
		c.rank.startTasks()
	}
	return c.check(c.err)
}

//export goRank
func goRank(t *C.threadState, rt C.sluice_runtime, number *C.int) C.sluice_code {
	c := begin(t, rt)
	need(&c, number, "rank")
	if c.err == nil {
		*number = C.int(c.rank.rt.Rank())
	}
	return c.check(c.err)
}

//export goSize
func goSize(t *C.threadState, rt C.sluice_runtime, size *C.int) C.sluice_code {
	c := begin(t, rt)
	need(&c, size, "size")
	if c.err == nil {
		*size = C.int(c.rank.rt.Size())
	}
	return c.check(c.err)
}

//export goStats
func goStats(t *C.threadState, rt C.sluice_runtime, value *C.sluice_value) C.sluice_code {
	c := begin(t, rt)
	c.clearValue(value, "json")
	if c.err != nil {
		return c.refused()
	}
	encoded, err := json.Marshal(c.rank.rt.Stats())
	putValue(value, encoded)
	return c.end(err)
}

//export goLeave
func goLeave(t *C.threadState, rt C.sluice_runtime) C.sluice_code {
	c := begin(t, rt)
	_, err := c.leave()
	return c.end(err)
}

//export goClose
func goClose(t *C.threadState, rt C.sluice_runtime) C.sluice_code {
	c := begin(t, rt)
	left, err := c.leave()
	if left && freeHandlesOf(c.rank) {
		ranks.Delete(c.rank.rt)
		err = cmp.Or(err, c.rank.Release())
		c.rank.stopWatchingHandlers()
	}
	return c.end(err)
}

// leave waits for the rank to leave the job, and reports whether it has.
func (c *call) leave() (left bool, _ error) {
	site := c.site()
	if runningTask(c.thread) != nil {
		c.invalid("a task cannot close the runtime, since that waits for all tasks; close it in the rank's main program")
	}
	if c.err != nil {
		return false, c.err
	}
	r := c.rank
	r.leaving.Do(func() { go r.leave(site) })
	if !progress.Receive(c.context(), r.left) {
		return false, fmt.Errorf("rank %d is still waiting for the job to end: %w", r.rt.Rank(), context.Canceled)
	}
	return true, r.leaveErr
}

func (r *rank) leave(site ledger.Site) {
	r.startTasks() // Close waits for the tasks that other ranks have sent.
	r.leaveErr = r.Leave(site)
	r.notifications.close()
	close(r.left)
}

//export goAbort
func goAbort(t *C.threadState, rt C.sluice_runtime, reason *C.char) C.sluice_code {
	c := begin(t, rt)
	site := c.site()
	need(&c, reason, "reason")
	if c.err != nil {
		return c.refused()
	}
	given := errors.New(C.GoString(reason))
	err := c.rank.Abort(given, site)
	if !errors.Is(err, fault.Verdict) {
		err = fault.New(fault.Closed, "rank %d has left the job already, so it cannot abort it: %w", c.rank.rt.Rank(), given)
	}
	return c.end(err)
}
