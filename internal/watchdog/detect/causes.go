package detect

import "github.com/sluice/sluice/watchdog"

// Causes has every cause that a verdict may name.
var Causes = []watchdog.Cause{
	watchdog.OBCount, watchdog.PeerLost, watchdog.PeerStalled, watchdog.LinkStalled, watchdog.LinkFailed, watchdog.Deadlock,
	watchdog.CollectiveMismatch, watchdog.AppStalled, watchdog.GPULost, watchdog.GPUError, watchdog.GPUStalled, watchdog.FDLimit,
	watchdog.LockHeld, watchdog.Aborted, watchdog.Unknown,
}
