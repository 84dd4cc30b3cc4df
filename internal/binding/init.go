package binding

// #include "signals.h"
// #include "thread.h"
import "C"

import (
	"context"
	"fmt"
	"os"
	"unsafe"

	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/untyped"
	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

//export goInit
func goInit(t *C.threadState, given *C.sluice_config, handle *C.sluice_runtime) C.sluice_code {
	c := newCall(t)
	if need(&c, handle, "rt") {
		handle.id = 0
	}
	config := &C.sluice_config{}
	if given != nil {
		c.reserved(&given.reserved, "sluice_config")
	}
	if given != nil && c.err == nil {
		config = given
	}
	argv := c.commandLine(config)
	if c.err != nil {
		return c.refused()
	}
	copyEnvironment()
	C.noteHostMask()
	stopWatching := watchHandlers()

	s := startUp{thread: t, config: config, requests: make(chan func(), 1), wake: make(chan struct{}, 2)}
	host := newHost(C.GoString(config.flags))
	rt, err := s.run(untyped.WithHost(context.Background(), host), texts(argv))
	if err != nil {
		stopWatching()
		return s.fail(err)
	}
	if argv != nil {
		*config.argc = C.int(1 + keepArguments(argv, rt.Args()))
	}
	r := newRank(rt, host.Rank)
	r.stopWatchingHandlers = stopWatching
	*handle = r.handle
	if config.hold_tasks == 0 {
		r.startTasks()
	}
	return C.SLUICE_OK
}

// commandLine returns C's own list of the arguments after the program's name.
func (c *call) commandLine(config *C.sluice_config) []*C.char {
	if config.argc == nil && config.argv == nil || !need(c, config.argc, "config.argc") || !need(c, config.argv, "config.argv") {
		return nil
	}
	argv := list(c, *config.argv, C.size_t(*config.argc), "config.argv")
	for _, argument := range argv {
		need(c, argument, "in config.argv")
	}
	if len(argv) < 2 {
		return nil
	}
	return argv[1:]
}

func texts(argv []*C.char) (args []string) {
	for _, argument := range argv {
		args = append(args, C.GoString(argument))
	}
	return args
}

// keepArguments moves the arguments that Sluice has left to the front of argv, ends them with a null pointer if it has
// removed any, and returns their number.
func keepArguments(argv []*C.char, rest []string) int {
	// rest starts with any words that Sluice has left of SLUICE_ARGS, for which argv has no room.
	if fromEnv, err := flags.Parse(flags.Defaults(), os.Getenv("SLUICE_ARGS"), nil); err == nil {
		rest = rest[min(len(fromEnv.Rest), len(rest)):]
	}
	first := len(argv)
	for i := len(argv) - 1; i >= 0 && len(rest) > 0; i-- {
		if borrowText(argv[i]) == rest[len(rest)-1] {
			first--
			argv[first], rest = argv[i], rest[:len(rest)-1]
		}
	}
	kept := copy(argv, argv[first:])
	clear(argv[kept:])
	return kept
}

// A startUp runs Init on a goroutine of its own, so that the calling thread stays free to be asked for an interrupt.
type startUp struct {
	thread *C.threadState
	config *C.sluice_config
	// requests holds a function that must run on the calling thread, and wake tells that thread of it or of Init's end.
	requests    chan func()
	wake        chan struct{}
	interrupted bool
}

func (s *startUp) run(ctx context.Context, args []string) (rt *runtime.Runtime, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	options := s.options()
	go func() {
		rt, err = runtime.Init(ctx, args, options...)
		close(s.requests)
		s.wake <- struct{}{}
	}()
	c := call{thread: s.thread}
	for waiting := c.interruptible(context.Background()); ; {
		if !progress.Receive(waiting, s.wake) {
			s.interrupted, waiting = true, context.Background()
			cancel()
			continue
		}
		request, more := <-s.requests
		if !more {
			break
		}
		request()
	}
	if s.interrupted && err == nil {
		// The other ranks count on this one by now.
		err = rt.Abort(context.Canceled)
		_ = rt.Close() // It returns the same verdict.
	}
	return rt, err
}

func (s *startUp) options() (options []runtime.Option) {
	onReport, user := s.config.on_report, *(*C.uintptr_t)(unsafe.Pointer(&s.config.user))
	if onReport != nil {
		options = append(options, runtime.OnReport(func(report *watchdog.Report) {
			text, asJSON := formatReport(report)
			cText, cJSON := C.CString(text), C.CString(asJSON)
			defer C.free(unsafe.Pointer(cText))
			defer C.free(unsafe.Pointer(cJSON))
			C.callOnReport(onReport, user, cText, cJSON)
		}))
	}
	if s.config.all_gather != nil {
		options = append(options, runtime.Rendezvous(int(s.config.rank), int(s.config.size), s.allGather))
	}
	return options
}

// allGather has the calling thread call the application's function, since MPI may allow no other to.
func (s *startUp) allGather(_ context.Context, own, all []byte) error {
	status := make(chan C.int, 1)
	s.requests <- func() {
		status <- C.callAllGather(s.config, unsafe.Pointer(unsafe.SliceData(own)), unsafe.Pointer(unsafe.SliceData(all)), C.size_t(len(own)))
	}
	s.wake <- struct{}{}
	if code := <-status; code != 0 {
		return fmt.Errorf("the all_gather function returned %d", int(code))
	}
	return nil
}

func (s *startUp) fail(err error) C.sluice_code {
	if s.interrupted {
		return C.setError(s.thread, C.SLUICE_ERR_INTERRUPTED, C.CString("interrupted: "+err.Error()), nil, nil)
	}
	return setError(s.thread, err)
}
