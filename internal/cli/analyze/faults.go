package analyze

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/observe/logging"
	"github.com/sluice/sluice/watchdog"
)

// symptoms are in lower case. Each phrase holds its key, which rules out most lines
// in one search.
var faultPhrases = []struct {
	kind    watchdog.Cause
	key     string
	phrases []string
}{
	{watchdog.LinkFailed, "retry", []string{"transport retry count", "retry counter exceeded", "retry count exceeded", "retry_exc_err", "retry exceeded error"}},
	{watchdog.GPUError, "launch", []string{"cuda_error_launch_failed", "cudaerrorlaunchfailure", "unspecified launch failure", "cuda launch fail", "kernel launch fail"}},
	{watchdog.GPUError, "illegal", []string{"cuda_error_illegal_", "cudaerrorillegal", "illegal memory access was", "illegal instruction was"}},
	{watchdog.GPUError, "misaligned", []string{"cuda_error_misaligned_address", "cudaerrormisalignedaddress"}},
	{watchdog.GPUError, "assert", []string{"cuda_error_assert", "cudaerrorassert", "device-side assert triggered"}},
	{watchdog.GPULost, "gpu", []string{"gpu is lost", "gpu_is_lost", "gpu has fallen off the bus", "gpu-lost:"}},
}

var faultMeanings = map[watchdog.Cause]string{
	watchdog.OBCount:    "Realm had more endpoints than output buffers, and aborted where it would have hung",
	watchdog.LinkFailed: "a network link or the node at its far end stopped answering; have the fabric checked",
	watchdog.GPUError:   "a CUDA kernel failed, usually by the application's fault; try compute-sanitizer",
	watchdog.GPULost:    "a GPU has gone; the node needs its administrator, so exclude it",
	Fatal:               "the job met an error that it does not recover from; look for the earliest, since the others may be its wake",
}

const (
	// A Fault quotes up to maxOthers lines besides its first, of up to quotedBytes each.
	maxOthers   = 20
	quotedBytes = 500
)

// A faultList holds at most one Fault of each kind.
type faultList struct {
	found []Fault
	// The records of starved ranks prove that the job has minRanks at least, and ran
	// with obcount. Both are 0 without any.
	minRanks, obcount int
	// errors counts the records at the level of an error that are no fault.
	errors     int64
	firstError Quote
	// dropped counts the lines that Sluice says it has left out of its log.
	dropped int64

	lower []byte
}

// search counts a text as a line of at most one fault.
func (l *faultList) search(text []byte, rank int, severity level, at position) {
	lower := slices.Grow(l.lower[:0], len(text))[:len(text)]
	for i, b := range text {
		lower[i] = lowerCase[b]
	}
	l.lower = lower
	if l.searchOutOfBuffers(text, rank, at) || l.searchDropped(text) {
		return
	}
	contains := func(phrase string) bool { return bytes.Contains(lower, []byte(phrase)) }
	for i := range faultPhrases {
		if s := &faultPhrases[i]; contains(s.key) && slices.ContainsFunc(s.phrases, contains) {
			l.add(s.kind, text, rank, at)
			return
		}
	}
	switch {
	case isFatal(lower, severity):
		l.add(Fatal, text, rank, at)
	case severity == errorLevel:
		if l.errors == 0 {
			l.firstError = quote(text, at)
		}
		l.errors++
	}
}

// searchDropped reports whether text is what Sluice writes for the lines that it has dropped.
func (l *faultList) searchDropped(text []byte) bool {
	_, rest, found := bytes.Cut(text, []byte(logging.DroppedMessage))
	if found {
		c := cursor{rest: rest}
		c.until("lines=")
		l.dropped += max(c.number(), 1)
	}
	return found
}

var lowerCase = func() (table [256]byte) {
	for i := range table {
		if table[i] = byte(i); 'A' <= i && i <= 'Z' {
			table[i] += 'a' - 'A'
		}
	}
	return table
}()

// add takes the text that is being searched.
func (l *faultList) add(kind watchdog.Cause, text []byte, rank int, at position) {
	words := wording(l.lower)
	i := slices.IndexFunc(l.found, func(f Fault) bool { return f.Kind == kind })
	if i < 0 {
		first := quote(text, at)
		i = len(l.found)
		l.found = append(l.found, Fault{Kind: kind, Ranks: []int{}, First: first.At, Text: first.Text, Others: []Quote{}, wordings: []string{words}})
	}
	f := &l.found[i]
	switch {
	case slices.Contains(f.wordings, words):
	case len(f.Others) < maxOthers:
		f.Others, f.wordings = append(f.Others, quote(text, at)), append(f.wordings, words)
	default:
		f.Unquoted++
	}
	if rank == noRank {
		rank = rankIn(l.lower)
	}
	f.Lines++
	if j, found := slices.BinarySearch(f.Ranks, rank); !found && rank != noRank {
		f.Ranks = slices.Insert(f.Ranks, j, rank)
	}
}

func quote(text []byte, at position) Quote {
	return Quote{At: at.String(), Text: format.Printable(format.Shorten(string(bytes.TrimSpace(text)), quotedBytes))}
}

// inevitableHang opens what a rank of Realm's logs, in newer versions, when it has more
// endpoints than output buffers. It then aborts instead of freezing. The record goes on:
//
//	... on node RANK. This node was configured with the option -gex:obcount to have COUNT but ...
const inevitableHang = "Detected inevitable hang"

// searchOutOfBuffers takes what it can of such a record, which may have been cut short, and
// reports whether text is one.
func (l *faultList) searchOutOfBuffers(text []byte, rank int, at position) bool {
	_, rest, found := bytes.Cut(text, []byte(inevitableHang))
	if !found {
		return false
	}
	c := cursor{rest: rest}
	c.until(" on node ")
	node := c.rank()
	if c.expect("."); !c.failed {
		rank, l.minRanks = node, max(l.minRanks, node+1)
	}
	c.until("-gex:obcount to have ")
	count := c.number()
	if c.expect(" "); !c.failed && count <= maxObcount {
		l.obcount = max(l.obcount, int(count))
	}
	l.add(watchdog.OBCount, text, rank, at)
	return true
}
