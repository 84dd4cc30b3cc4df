package analyze

// formula is Realm's worst-case need for output buffers.
const formula = "(4 + 2 x GPUs per rank) x ranks"

// maxObcount is more than any real count, and keeps the advice from overflowing.
const maxObcount = 1 << 24

// A Job holds what the user knows of the run and the logs cannot tell.
type Job struct {
	// Ranks and Obcount are 0 if unknown.
	Ranks, Obcount int
	// GPUsPerRank is nil if unknown.
	GPUsPerRank *int
}

// Advice is what to try on a job of Realm's that is known or likely to lack output buffers.
type Advice struct {
	// Obcount exceeds Exceeds, the larger of the count used and Realm's default.
	Obcount int `json:"obcount"`
	Exceeds int `json:"exceeds"`
	// WorstCase is the Formula for Ranks and GPUsPerRank.
	Formula     string `json:"formula"`
	WorstCase   int    `json:"worst_case"`
	Ranks       int    `json:"ranks"`
	GPUsPerRank int    `json:"gpus_per_rank"`
	// LowerBound says that Ranks or GPUsPerRank was taken from the logs.
	LowerBound bool `json:"lower_bound"`
}

func advise(job Job, ranksSeen int, sawGPU bool) *Advice {
	a := &Advice{Formula: formula, Ranks: max(job.Ranks, ranksSeen), LowerBound: job.Ranks == 0 || job.GPUsPerRank == nil}
	if job.GPUsPerRank != nil {
		a.GPUsPerRank = *job.GPUsPerRank
	} else if sawGPU {
		a.GPUsPerRank = 1
	}
	a.WorstCase = (4 + 2*a.GPUsPerRank) * a.Ranks
	realmDefault := max(64, 2*(a.Ranks-1))
	a.Exceeds = max(job.Obcount, realmDefault)
	if a.Obcount = a.WorstCase; a.Obcount <= a.Exceeds {
		a.Obcount = 2 * a.Exceeds
	}
	return a
}
