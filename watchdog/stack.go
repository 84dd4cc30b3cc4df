package watchdog

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// A Stack is the call stack that one or more goroutines have, or threads of a program in another language.
type Stack struct {
	// Count is how many goroutines have these frames. Goroutine is the first one's number, and
	// Status is its state as Go prints it, such as "chan receive".
	Count     int    `json:"count"`
	Goroutine uint64 `json:"goroutine"`
	Status    string `json:"status"`
	// Thread is the first one's name if they are threads of a C or Python program. Goroutine is then 0 unless the thread
	// runs a task, and Status is a phrase such as "outside Sluice".
	Thread string `json:"thread,omitempty"`
	// Task is set if the goroutines run tasks. Own is set if they are Sluice's own goroutines and run no task.
	Task bool `json:"task,omitempty"`
	Own  bool `json:"own,omitempty"`
	// Waits is set if they wait in a call to Sluice.
	Waits bool `json:"waits,omitempty"`
	// Frames has the innermost call first. Some frames of a long stack are left out.
	Frames []Frame `json:"frames"`
}

// A Frame is a call on a stack.
type Frame struct {
	Function string `json:"function"`
	// Site is its file and line.
	Site string `json:"site"`
	// Library is set if a thread's frame is not in the program's own code, but in a package such as torch.
	Library bool `json:"library,omitempty"`
}

// Name returns a text such as "goroutine 7" or "thread MainThread".
func (s *Stack) Name() string {
	if s.Thread != "" {
		return "thread " + s.Thread
	}
	return fmt.Sprintf("goroutine %d", s.Goroutine)
}

// InClose reports whether the goroutines are inside a call of Runtime.Close.
func (s *Stack) InClose() bool { return s.closeFrame() >= 0 }

func (s *Stack) closeFrame() int {
	return slices.IndexFunc(s.Frames, func(f Frame) bool {
		return strings.HasSuffix(f.Function, "/sluice/runtime.(*Runtime).Close") || f.Function == "sluice_close" || f.Function == "sluice_leave"
	})
}

// isLibraryThread reports whether a thread runs no code of the program's own, as the workers of a package's pool do.
func (s *Stack) isLibraryThread() bool {
	return s.Thread != "" && !s.Task && !slices.ContainsFunc(s.Frames, func(f Frame) bool { return !f.Library })
}

// callChain describes the innermost frames. In the application's stacks it leaves out Sluice's
// frames, except for the call into Sluice.
func (s *Stack) callChain() string {
	var calls []string
	for _, f := range s.shownFrames() {
		call := path.Base(f.Function)
		if f.Site != "" {
			call += " (" + path.Base(f.Site) + ")"
		}
		calls = append(calls, call)
	}
	return strings.Join(calls, " < ")
}

func (s *Stack) shownFrames() []Frame {
	if s.Thread != "" {
		return threadFrames(s.Frames)
	}
	// Start at Close, or the frames inside it would leave no room for its callers.
	return first(slices.DeleteFunc(slices.Clone(s.Frames[max(s.closeFrame(), 0):]), func(f Frame) bool {
		return !s.Own && (strings.Contains(f.Function, "/sluice/internal/") || strings.Contains(f.Function, "/sluice/runtime.Register["))
	}), shownFrames)
}

// threadFrames chooses the innermost frames of the program's own code. If those have called a library, it adds that
// call, and where in the library the thread is now.
func threadFrames(frames []Frame) []Frame {
	own := slices.IndexFunc(frames, func(f Frame) bool { return !f.Library })
	if own < 0 {
		return first(frames, shownFrames)
	}
	inLibrary := frames[:own]
	if own > 2 {
		inLibrary = []Frame{frames[0], frames[own-1]}
	}
	return slices.Concat(inLibrary, first(slices.DeleteFunc(slices.Clone(frames[own:]), func(f Frame) bool { return f.Library }), shownFrames))
}
