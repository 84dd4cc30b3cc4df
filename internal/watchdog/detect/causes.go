package detect

import "github.com/sluice/sluice/watchdog"

// Causes has every cause that a verdict may name.
var Causes = []watchdog.Cause{
	watchdog.OBCount, watchdog.PeerLost, watchdog.PeerStalled, watchdog.LinkStalled, watchdog.LinkFailed, watchdog.Deadlock,
	watchdog.CollectiveMismatch, watchdog.AppStalled, watchdog.GPULost, watchdog.GPUError, watchdog.GPUStalled, watchdog.FDLimit,
	watchdog.LockHeld, watchdog.Aborted, watchdog.Unknown,
}

// Evicts reports whether a verdict with a cause takes its culprits out of the job.
func Evicts(cause watchdog.Cause) bool {
	switch cause {
	case watchdog.OBCount, watchdog.CollectiveMismatch, watchdog.GPUError, watchdog.Deadlock, watchdog.LinkStalled, watchdog.LinkFailed:
		return false
	default:
		return true
	}
}
