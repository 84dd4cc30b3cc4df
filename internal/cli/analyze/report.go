package analyze

import (
	"iter"

	"github.com/sluice/sluice/watchdog"
)

// A Report is the result of analyzing the logs. It is valid until its Analyzer reads more.
type Report struct {
	Started   int64 `json:"started"`
	Completed int64 `json:"completed"`
	// Failed counts Sluice's copies that ended with an error other than a verdict.
	Failed int64 `json:"failed"`
	// Stuck copies started and never completed. Waiting copies never started. WriteJSON writes both lists.
	Stuck   List `json:"-"`
	Waiting List `json:"-"`
	// CommonRanks are the source or the destination of every stuck copy for which those are known.
	CommonRanks []int `json:"common_ranks"`
	// Suspect is the common rank to look at first, or nil.
	Suspect *int    `json:"suspect_rank"`
	Faults  []Fault `json:"faults"`
	Advice  *Advice `json:"advice"`

	// RanksSeen is one more than the highest rank that the logs mention.
	RanksSeen  int   `json:"ranks_seen"`
	Lines      int64 `json:"lines"`
	DMALines   int64 `json:"dma_lines"`
	Repeated   int64 `json:"repeated"`
	Unreadable int64 `json:"unreadable"`
	// Notes describe anything that may make the other fields wrong.
	Notes []string `json:"notes"`

	summary stuckSummary
}

// A Copy describes a copy that did not complete. A field that the logs do not give is nil or empty.
type Copy struct {
	// Rank is the requester.
	Rank int `json:"rank"`
	// After identifies the copy: it is Realm's completion event in hexadecimal, or Sluice's RANK:NUMBER.
	After  string `json:"after"`
	Before string `json:"before,omitempty"`
	State  string `json:"state"`
	// WaitsOn equals Before, the copy's precondition, if that is the After of another stuck or waiting copy.
	WaitsOn string   `json:"waits_on,omitempty"`
	Seconds *float64 `json:"seconds"`

	SrcRank   *int   `json:"src_rank"`
	DstRank   *int   `json:"dst_rank"`
	SrcMemory string `json:"src_memory,omitempty"`
	DstMemory string `json:"dst_memory,omitempty"`
	Fill      bool   `json:"fill,omitempty"`

	Shape        []int64 `json:"shape,omitempty"`
	ElementBytes int64   `json:"element_bytes,omitempty"`
	// Bytes is an upper bound if the copy is Sparse.
	Bytes  *int64 `json:"bytes"`
	Sparse bool   `json:"sparse,omitempty"`

	Channel     string `json:"channel,omitempty"`
	RemoteWrite bool   `json:"remote_write"`
	Label       string `json:"label,omitempty"`
	// Error is the verdict with which Sluice failed the copy.
	Error string `json:"error,omitempty"`

	// mover is the rank that has to move the bytes, or noRank.
	mover int
}

// A Fault sums up the lines that report one kind of failure.
type Fault struct {
	Kind  watchdog.Cause `json:"kind"`
	Lines int64          `json:"lines"`
	Ranks []int          `json:"ranks"`
	// First is the file and line number of the first line, and Text is that line's text.
	First string `json:"first"`
	Text  string `json:"text"`
	// Others has the first line of each different wording, up to maxOthers. Unquoted counts the lines whose wording did
	// not fit in that list.
	Others   []Quote `json:"others"`
	Unquoted int64   `json:"unquoted"`

	wordings []string
}

// A Quote is the text of a line, with its file and line number.
type Quote struct {
	At   string `json:"at"`
	Text string `json:"text"`
}

// A List holds unfinished copies, oldest first. A log may leave millions, so a Copy is built only during iteration.
type List struct {
	tracker *tracker
	copies  []*copyState
}

// Len returns the number of copies.
func (l List) Len() int { return len(l.copies) }

// All describes the copies in order.
func (l List) All() iter.Seq[Copy] {
	return func(yield func(Copy) bool) {
		for _, op := range l.copies {
			if !yield(l.tracker.describe(op)) {
				return
			}
		}
	}
}

type stuckSummary struct {
	// located counts the copies whose source or destination is known. ends counts them by each of those ranks.
	located int
	ends    map[int]int
	// movers holds the ranks that have to move the bytes of some copy.
	movers map[int]bool
	// verdicts counts the copies that Sluice failed with each error.
	verdicts       map[string]int64
	hasRemoteWrite bool
}

func summarizeStuck(stuck List) stuckSummary {
	t := stuckSummary{ends: map[int]int{}, movers: map[int]bool{}, verdicts: map[string]int64{}}
	for c := range stuck.All() {
		if c.SrcRank != nil || c.DstRank != nil {
			t.located++
		}
		if c.SrcRank != nil {
			t.ends[*c.SrcRank]++
		}
		if c.DstRank != nil && (c.SrcRank == nil || *c.SrcRank != *c.DstRank) {
			t.ends[*c.DstRank]++
		}
		if c.mover != noRank {
			t.movers[c.mover] = true
		}
		if c.Error != "" {
			t.verdicts[c.Error]++
		}
		t.hasRemoteWrite = t.hasRemoteWrite || c.RemoteWrite
	}
	return t
}
