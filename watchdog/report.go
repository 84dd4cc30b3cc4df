// Package watchdog has the [Report] in which Sluice says why a job is stuck.
//
// An application gets a report through runtime.OnReport, or from an [Error]:
//
//	var verdict *watchdog.Error
//	if errors.As(err, &verdict) && verdict.Report.Cause == watchdog.PeerLost {
//		...
//	}
//
// The other types are the parts of a report. Later releases may add fields to any of them.
package watchdog

import "fmt"

// ExitStatus is the status of a process that a verdict ended.
const ExitStatus = 70

// A Cause says why a job is stuck. Later releases may add causes.
type Cause string

// The causes.
const (
	// OBCount: a rank needs an output buffer, and none will ever return to its pool.
	OBCount Cause = "obcount"
	// PeerLost: a rank's process has ended.
	PeerLost Cause = "peer-lost"
	// PeerStalled: a rank does not answer.
	PeerStalled Cause = "peer-stalled"
	// LinkStalled: two ranks answer, but the data between them does not arrive.
	LinkStalled Cause = "link-stalled"
	// LinkFailed: the connection between two ranks broke and could not be made again, and neither is proved dead.
	LinkFailed Cause = "link-failed"
	// Deadlock: operations wait for each other in a cycle.
	Deadlock Cause = "deadlock"
	// CollectiveMismatch: the ranks of a group have made different calls.
	CollectiveMismatch Cause = "collective-mismatch"
	// AppStalled: nothing completes, and only the application can change that.
	AppStalled Cause = "app-stalled"
	// GPULost: NVML cannot reach a rank's GPU.
	GPULost Cause = "gpu-lost"
	// GPUError: a sticky error has made a rank's CUDA context unusable.
	GPUError Cause = "gpu-error"
	// GPUStalled: a copy or a driver call of Sluice's own makes no progress.
	GPUStalled Cause = "gpu-stalled"
	// FDLimit: a rank needs a connection, and has no file descriptor for it.
	FDLimit Cause = "fd-limit"
	// LockHeld: a rank answers, but the lock that guards its operations is never released, or a thread that moves
	// its bytes never returns.
	LockHeld Cause = "lock-held"
	// Aborted: a rank has called Abort.
	Aborted Cause = "aborted"
	// Unknown: work makes no progress and the evidence fits no other cause.
	Unknown Cause = "unknown"
)

// A Report is the watchdog's description of a problem. One that makes operations fail is a verdict.
type Report struct {
	// Version is the format of the report's JSON.
	Version int `json:"version"`
	// Cause is what is wrong, and Culprits are the ranks at fault, in ascending order.
	Cause    Cause `json:"cause"`
	Culprits []int `json:"culprits"`
	// Ranks is the size of the job. Answered is how many ranks answered, and the counts cover only those.
	Ranks    int `json:"ranks"`
	Answered int `json:"answered"`
	// Started and Completed count copies, each at the rank that requested it.
	Started   uint64 `json:"started"`
	Completed uint64 `json:"completed"`
	// StalledSeconds is how long there was no progress, or 0 if the cause was proved without waiting.
	StalledSeconds float64 `json:"stalled_seconds"`
	// Stuck holds a few operations, ordered by how close they are to the cause and then by age.
	Stuck []Operation `json:"stuck"`
	// Backlog counts all unfinished operations, the most common first.
	Backlog []Backlog `json:"backlog,omitempty"`
	// Cycle holds the first operations of a deadlock, which has CycleLength in all. Each waits for the next, and the last
	// of the whole cycle waits for the first.
	Cycle       []Operation `json:"cycle,omitempty"`
	CycleLength int         `json:"cycle_length,omitempty"`
	// Group is the group of a collective mismatch.
	Group string `json:"group,omitempty"`
	// Calls holds the collectives behind a mismatch or a stall of the application.
	Calls []Call `json:"calls,omitempty"`
	// Reason is the text of the error that was given to Abort, on one line.
	Reason string `json:"reason,omitempty"`
	// GPU describes the GPU that is lost, has an error or has stalled.
	GPU *GPUFault `json:"gpu,omitempty"`
	// Suspects describes the first few culprits.
	Suspects []Suspect `json:"suspects,omitempty"`
	// Evidence and Advice are sentences for people; their wording may change.
	Evidence []string `json:"evidence"`
	Advice   []string `json:"advice"`
	// Journal is the folder of the job's journals, if it has any. Inspect is the shell command that shows them.
	Journal string `json:"journal,omitempty"`
	Inspect string `json:"inspect,omitempty"`
	// Rerun holds the flags that cure the cause, where there are any.
	Rerun string `json:"rerun,omitempty"`
}

// A Backlog counts the unfinished operations of one kind that wait for the same thing. A copy or a
// task that waits on two ranks counts on both.
type Backlog struct {
	Kind  string `json:"kind"`
	Wait  Wait   `json:"wait"`
	Count int    `json:"count"`
	// Ranks are where they wait, and Peers the ranks that they wait on.
	Ranks []int `json:"ranks"`
	Peers []int `json:"peers,omitempty"`
}

// WorldGroup describes the group of all ranks.
const WorldGroup = "the world"

// A Call is a collective that some ranks have called from one place.
type Call struct {
	Group string `json:"group"`
	Name  string `json:"name"`
	Site  string `json:"site"`
	Ranks []int  `json:"ranks"`
	// Absent are the members that have made no call in the group.
	Absent []int `json:"absent,omitempty"`
}

// A State is a rank's own summary of its work.
type State struct {
	// Started and Completed count the copies that it requested.
	Started   uint64 `json:"started"`
	Completed uint64 `json:"completed"`
	// Unfinished counts operations of every kind, and Running the tasks among them
	// that are not waiting.
	Unfinished int `json:"unfinished"`
	Running    int `json:"running"`
	// ClosedAt is the file and line at which it has called Close, if it has.
	ClosedAt string `json:"closed_at,omitempty"`
	// LastCall is the latest collective that it has called with runtime.Expect, and LastCallAt is that call's file and line.
	LastCall   string `json:"last_call,omitempty"`
	LastCallAt string `json:"last_call_at,omitempty"`
}

// A Suspect describes a culprit.
type Suspect struct {
	Rank int `json:"rank"`
	// Host and PID say where its process runs.
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// SlurmNode is the name by which Slurm knows that host, in a job under Slurm.
	SlurmNode string `json:"slurm_node,omitempty"`
	// Fate says how its process ended, where that is known.
	Fate string `json:"fate,omitempty"`
	// State is the latest state that the rank has sent. It arrived StateAgeSeconds before the report.
	State           *State  `json:"state,omitempty"`
	StateAgeSeconds float64 `json:"state_age_seconds,omitempty"`
	// Stacks is empty if the rank could not answer.
	Stacks []Stack `json:"stacks,omitempty"`
}

// An Error is what operations fail with after a verdict.
type Error struct {
	// Report is shared by every operation that the verdict failed, so do not change it.
	Report *Report
}

// Error names the cause and the culprits, as in "peer-lost: rank 7" and
// "gpu-lost: rank 7 gpu0: Xid 79".
func (e *Error) Error() string {
	text := fmt.Sprintf("%s: %s", e.Report.Cause, NameRanks(e.Report.Culprits))
	if g := e.Report.GPU; g != nil {
		text += fmt.Sprintf(" gpu%d", g.Ordinal)
		if e.Report.Cause == GPUError {
			text += ": " + g.Error
		} else if g.Xid != 0 {
			text += fmt.Sprintf(": Xid %d", g.Xid)
		}
	}
	if e.Report.Reason != "" {
		text += ": " + e.Report.Reason
	}
	if e.Report.Rerun != "" {
		text += " (rerun with " + e.Report.Rerun + ")"
	}
	return text
}

// A GPUFault describes a culprit's GPU.
type GPUFault struct {
	// Ordinal is its CUDA device number in the culprit's process.
	Ordinal int    `json:"ordinal"`
	UUID    string `json:"uuid,omitempty"`
	// Xid is the latest error that NVML has seen on it.
	Xid int `json:"xid,omitempty"`
	// Error names the driver call and the CUDA error that made its context unusable.
	// KernelFault is set if the error is of a kind that kernels cause.
	Error       string `json:"error,omitempty"`
	KernelFault bool   `json:"kernel_fault,omitempty"`
	// StreamHeld is set if HoldStream may have been keeping one of the application's streams waiting.
	StreamHeld bool `json:"stream_held,omitempty"`
}
