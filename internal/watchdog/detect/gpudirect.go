package detect

import (
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// explainGPUDirect advises staging if the link failed while it had a GPU's memory.
func (r draft) explainGPUDirect(snapshots []snapshot.Snapshot) {
	for _, s := range snapshots {
		direct := slices.ContainsFunc(s.Links, func(l snapshot.Link) bool { return l.GPUDirect && slices.Contains(r.Culprits, l.Peer) })
		if direct && slices.Contains(r.Culprits, s.Rank) {
			r.Advice = append(r.Advice, "the link failed during a GPUDirect copy; staging through host memory avoids that path")
			r.Rerun = "-gex:bindcuda 0"
			return
		}
	}
}
