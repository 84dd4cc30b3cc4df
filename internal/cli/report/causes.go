package report

import (
	"cmp"

	"github.com/sluice/sluice/watchdog"
)

// causeWords has a title and a line for each cause.
var causeWords = map[watchdog.Cause][2]string{
	watchdog.OBCount:            {"Out of output buffers", "Every buffer is held by a flow that never gives it back."},
	watchdog.PeerLost:           {"A rank is gone", "Its process ended before the job did."},
	watchdog.PeerStalled:        {"A rank does not answer", "It is stopped, swapping or cut off."},
	watchdog.LinkStalled:        {"A link is stalled", "Both ends answer, but their data does not arrive."},
	watchdog.LinkFailed:         {"A link has failed", "The connection between two live ranks broke."},
	watchdog.Deadlock:           {"Deadlock", "Operations wait for each other in a cycle."},
	watchdog.CollectiveMismatch: {"Collectives differ", "The ranks of a group made different calls."},
	watchdog.AppStalled:         {"The application stands still", "Only it can end the wait."},
	watchdog.FDLimit:            {"Out of file descriptors", "A rank cannot open a connection that it needs."},
	watchdog.GPULost:            {"A GPU is lost", "NVML cannot reach it."},
	watchdog.GPUError:           {"A GPU has failed", "An error has ruined its CUDA context."},
	watchdog.GPUStalled:         {"A GPU is stalled", "A copy or a driver call makes no progress."},
}

func wordsFor(cause watchdog.Cause) [2]string {
	return cmp.Or(causeWords[cause], [2]string{"Work stands still", "The evidence fits no known cause."})
}
