package watchdog

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// These say how much of each list a report's text shows. The JSON has more.
const (
	shownOperations = 3
	shownBacklogs   = 3
	shownCycle      = 8
	shownCalls      = 4
	shownSuspects   = 3
	shownStacks     = 6
	shownFrames     = 4
)

// String returns the report as it is printed. Scripts can rely on the format of its first line, and of the last line,
// "rerun with:", which it has if flags cure the cause.
func (r *Report) String() string {
	text := fmt.Sprintf("sluice watchdog: cause=%s culprit=%s\n%s", r.Cause, join(r.Culprits, ","), r.Details())
	if r.Rerun != "" {
		text += "rerun with: " + r.Rerun + "\n"
	}
	return text
}

// Details returns the indented lines of the printed report. They are for people,
// and their wording may change.
func (r *Report) Details() string {
	var w lineWriter
	// No space may follow "started" or "completed", or a grep that counts a log's copies would count this line.
	counts := fmt.Sprintf("%d copies started, %d completed", r.Started, r.Completed)
	if r.Answered < r.Ranks {
		counts += fmt.Sprintf(", on the %d of %d ranks that answered", r.Answered, r.Ranks)
	}
	if r.StalledSeconds >= 0.05 {
		counts += fmt.Sprintf("; no progress for %.1fs", r.StalledSeconds)
	}
	w.line("%s", counts)
	switch {
	case len(r.Cycle) > 0:
		w.cycle(r.Cycle, r.CycleLength)
	case r.Cause != CollectiveMismatch:
		w.stuck(r.Stuck)
		for _, b := range first(r.Backlog, shownBacklogs) {
			w.line("unfinished: %v", b)
		}
	}
	w.calls(r.Calls)
	for _, sentence := range r.Evidence {
		w.line("%s", sentence)
	}
	w.suspects(r)
	for _, sentence := range r.Advice {
		w.line("%s", sentence)
	}
	if r.Inspect != "" {
		w.line("for more evidence, run: %s", r.Inspect)
	}
	return w.String()
}

type lineWriter struct{ strings.Builder }

func (w *lineWriter) line(format string, args ...any) { fmt.Fprintf(w, "  "+format+"\n", args...) }

func join[T int | int64](numbers []T, separator string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", separator)
}

func first[T any](items []T, n int) []T { return items[:min(len(items), n)] }

func (w *lineWriter) stuck(ops []Operation) {
	prefix := "oldest stuck"
	for _, op := range first(ops, shownOperations) {
		w.line("%s: %s", prefix, op)
		prefix = "also stuck"
	}
}

// waitPhrases describes each wait. A %s stands for the peers.
var waitPhrases = map[Wait]string{
	WaitPrecondition: "waiting for preconditions", WaitCredit: "waiting for credit from %s", WaitBuffer: "waiting for a buffer to %s",
	WaitLink: "on the way to %s", WaitPeer: "waiting on %s", WaitCopier: "being copied", WaitGPU: "waiting for a GPU",
	WaitSetup:   "waiting for Setup to return",
	WaitTrigger: "not triggered", WaitWorker: "waiting for a worker", WaitTask: "running", WaitEvent: "waiting for events",
	WaitAdmission: "waiting at -ll:inflight", WaitKernel: "running the application's work", WaitOwner: "awaited from %s", WaitMember: "waiting for a step from %s",
	WaitCounter: "waiting for signals from %s", WaitSender: "waiting for a send from %s", WaitReceiver: "waiting to be received",
	WaitRequest: "listening for a message",
}

// String returns a text such as "2 copies on rank 1, on the way to rank 3". Its wording may change.
func (b Backlog) String() string {
	text := count(b.Count, b.Kind)
	if len(b.Ranks) > 0 {
		text += " on " + NameRanks(b.Ranks) + ","
	}
	return text + " " + b.Waiting()
}

// Waiting returns a text such as "on the way to rank 3". Its wording may change.
func (b Backlog) Waiting() string {
	if b.Wait == WaitTrigger && len(b.Peers) > 0 {
		return "waiting for a trigger that " + NameRanks(b.Peers) + " submitted"
	}
	if b.Wait == WaitCounter && len(b.Peers) == 0 {
		return "waiting for signals"
	}
	peers := "other ranks"
	if len(b.Peers) > 0 {
		peers = NameRanks(b.Peers)
	}
	return strings.Replace(waitPhrases[b.Wait], "%s", peers, 1)
}

func count(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case noun == "copy":
		return strconv.Itoa(n) + " copies"
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

func (w *lineWriter) cycle(ops []Operation, length int) {
	w.line("a cycle of %s, in which each waits for the next:", count(length, "operation"))
	prefix := "  "
	for _, op := range first(ops, shownCycle) {
		w.line("  %s %s", prefix, op)
		prefix = "->"
	}
	if length > shownCycle {
		w.line("  -> %d more", length-shownCycle)
	}
	w.line("  -> %s %d:%d again", ops[0].Kind, ops[0].Requester, ops[0].Number)
}

func (w *lineWriter) calls(calls []Call) {
	for _, c := range first(calls, shownCalls) {
		text := fmt.Sprintf("%s called %s", NameRanks(c.Ranks), c.Name)
		if c.Site != "" { // No line of a Python program is calling when its runtime is closed at exit.
			text += " at " + path.Base(c.Site)
		}
		if c.Group != WorldGroup {
			text += " in " + c.Group
		}
		if len(c.Absent) > 0 {
			text += "; absent: " + NameRanks(c.Absent)
		}
		w.line("%s", text)
	}
	if len(calls) > shownCalls {
		w.line("and %d more calls", len(calls)-shownCalls)
	}
}

func (w *lineWriter) suspects(r *Report) {
	// Stacks do not help to explain the other causes.
	stacksLeft := 0
	if r.Cause == AppStalled || r.Cause == Deadlock || r.Cause == Unknown {
		stacksLeft = shownStacks
	}
	suspects := first(r.Suspects, shownSuspects)
	if r.Cause == OBCount {
		suspects = first(suspects, 1)
	}
	for i, s := range suspects {
		w.line("%s", s.describe())
		if s.State != nil && s.State.LastCall != "" && r.Cause != CollectiveMismatch {
			w.line("  last known collective: %s at %s", s.State.LastCall, path.Base(s.State.LastCallAt))
		}
		hasOwnCode := slices.ContainsFunc(s.Stacks, func(stack Stack) bool { return stack.Thread != "" && !stack.isLibraryThread() })
		stacks := slices.DeleteFunc(slices.Clone(s.Stacks), func(stack Stack) bool {
			if hasOwnCode {
				return stack.Own || stack.isLibraryThread()
			}
			return stack.Own && (r.Cause != Unknown || stack.Status != "syscall")
		})
		suspectsLeft := len(suspects) - i
		for _, stack := range first(stacks, (stacksLeft+suspectsLeft-1)/suspectsLeft) {
			w.line("  %s [%s]: %s", r.nameStack(s.Rank, stack), stack.Status, stack.callChain())
			stacksLeft--
		}
	}
}

func (s *Suspect) describe() string {
	text := fmt.Sprintf("rank %d (pid %d on %s)", s.Rank, s.PID, s.Host)
	if s.Fate != "" {
		text += " " + s.Fate
	}
	if s.State == nil {
		return text
	}
	if s.StateAgeSeconds > 0 {
		text += fmt.Sprintf("; last heard %.1fs ago", s.StateAgeSeconds)
	}
	text += ": "
	if s.State.ClosedAt != "" {
		text += "inside Close at " + path.Base(s.State.ClosedAt) + ", "
	}
	return text + fmt.Sprintf("%d of %d copies completed, %s unfinished, %s running",
		s.State.Completed, s.State.Started, count(s.State.Unfinished, "operation"), count(s.State.Running, "task"))
}

func (r *Report) nameStack(rank int, stack Stack) string {
	name := stack.Name()
	for _, op := range r.Stuck {
		if op.Task != nil && op.Rank == rank && stack.Goroutine != 0 && op.Task.Goroutine == stack.Goroutine {
			name = fmt.Sprintf("task %d:%d %s", op.Requester, op.Number, op.Task.Name)
			break
		}
	}
	if stack.Count > 1 {
		name += fmt.Sprintf(" and %d more", stack.Count-1)
	}
	return name
}

// namedRuns is how many runs of consecutive ranks are listed, so that the list fits on a line.
const namedRuns = 8

// NameRanks describes ranks that are in ascending order, as in "rank 3" or "ranks 3-7,9". A long
// list ends in "and 12 more". The text is for people, and its wording may change.
func NameRanks(ranks []int) string {
	switch len(ranks) {
	case 0:
		return "no rank"
	case 1:
		return "rank " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for len(ranks) > 0 && len(runs) < namedRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs = append(runs, run)
		ranks = ranks[n:]
	}
	text := "ranks " + strings.Join(runs, ",")
	if len(ranks) > 0 {
		text += " and " + strconv.Itoa(len(ranks)) + " more"
	}
	return text
}
