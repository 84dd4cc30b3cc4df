package binding

// #include "host.h"
import "C"

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/watchdog/stacks"
	"github.com/sluice/sluice/watchdog"
)

const (
	// stacksTimeout is how long a report waits for the host's function. "sluice status" waits twice as long for a rank.
	stacksTimeout = 700 * time.Millisecond
	// Threads and frames beyond these numbers are left out.
	maxThreads, maxFrames = 8192, 256
)

func init() { stacks.SetHost(hostThreads) }

// A hostThread is a thread's pthread_t and its stack.
type hostThread struct {
	id uint64
	watchdog.Stack
}

// A description is one call of the host's function. Only that call uses threads until done is closed.
type description struct {
	threads []hostThread
	done    chan struct{}
}

// describing holds the call that is in progress. Reports share it, so a function that never returns keeps only one thread.
var describing struct {
	sync.Mutex
	current *description
}

// askHost returns the threads that the host's function describes, or none if it takes too long.
func askHost() []hostThread {
	describing.Lock()
	d := describing.current
	if d == nil {
		d = &description{done: make(chan struct{})}
		describing.current = d
		go func() {
			C.callStacks()
			describing.Lock()
			describing.current = nil
			describing.Unlock()
			close(d.done)
		}()
	}
	describing.Unlock()
	select {
	case <-d.done:
		return slices.Clone(d.threads)
	case <-time.After(stacksTimeout):
		return nil
	}
}

// description returns the description that this thread is making, or nil.
func (c *call) description() *description {
	if c.thread.describes_stacks == 0 {
		c.invalid("only the stacks function of a sluice_host may add threads and frames")
		return nil
	}
	describing.Lock()
	defer describing.Unlock()
	return describing.current
}

//export goAddThread
func goAddThread(t *C.threadState, id C.uint64_t, name, status *C.char) C.sluice_code {
	c := newCall(t)
	d := c.description()
	if c.err == nil && len(d.threads) <= maxThreads {
		d.threads = append(d.threads, hostThread{uint64(id), watchdog.Stack{Thread: C.GoString(name), Status: C.GoString(status)}})
	}
	return c.check(c.err)
}

//export goAddFrame
func goAddFrame(t *C.threadState, function, file *C.char, line, library C.int) C.sluice_code {
	c := newCall(t)
	need(&c, function, "function")
	need(&c, file, "file")
	d := c.description()
	if c.err == nil && len(d.threads) == 0 {
		c.invalid("a frame needs a thread; call sluice_add_thread first")
	}
	if c.err != nil {
		return c.refused()
	}
	if last := &d.threads[len(d.threads)-1]; len(last.Frames) < maxFrames && len(d.threads) <= maxThreads {
		site := fmt.Sprintf("%s:%d", C.GoString(file), line)
		last.Frames = append(last.Frames, watchdog.Frame{Function: C.GoString(function), Site: site, Library: library != 0})
	}
	return C.SLUICE_OK
}

// hostThreads combines what the host says of its threads with what the library knows of those that have called it.
func hostThreads() []watchdog.Stack {
	threads := askHost()
	for _, caller := range listCallers() {
		at := slices.IndexFunc(threads, func(t hostThread) bool { return t.id == uint64(caller.id) })
		if at < 0 {
			at = len(threads)
			threads = append(threads, hostThread{id: uint64(caller.id)})
		}
		threads[at].addCaller(&caller)
	}
	var described []watchdog.Stack
	for _, t := range threads {
		t.Count, t.Thread, t.Status = 1, cmp.Or(t.Thread, fmt.Sprintf("%#x", t.id)), cmp.Or(t.Status, "outside Sluice")
		if len(t.Frames) > 0 {
			described = append(described, t.Stack)
		}
	}
	return described
}

// listCallers returns the callers in the order in which their threads were started.
func listCallers() []C.caller {
	callers := make([]C.caller, maxThreads)
	callers = callers[:min(C.copyCallers(&callers[0], maxThreads), maxThreads)]
	slices.SortFunc(callers, func(a, b C.caller) int { return cmp.Compare(a.tid, b.tid) })
	return callers
}

// addCaller adds the thread's call to Sluice. A C thread has no other frames, so outside Sluice it shows its last call.
func (t *hostThread) addCaller(c *C.caller) {
	t.Goroutine = uint64(c.goroutine)
	switch {
	case t.Thread != "":
	case int(c.tid) == os.Getpid():
		t.Thread = "main"
	default:
		t.Thread = strconv.Itoa(int(c.tid))
	}
	described, site := len(t.Frames) > 0, ledger.Site(c.site).String()
	switch {
	case c.call != nil:
		if described || c.site_is_current == 0 {
			site = ""
		}
		t.Status, t.Waits = "in Sluice", true
		t.Frames = slices.Concat([]watchdog.Frame{{Function: C.GoString(c.call), Site: site, Library: described}}, t.Frames)
	case described:
	case site != "":
		t.Status = "outside Sluice, some time after"
		t.Frames = []watchdog.Frame{{Function: C.GoString(c.site_call), Site: site}}
	default:
		t.Frames = []watchdog.Frame{{Function: "the program's own code"}}
	}
}
