package analyze

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/observe/logging"
	"github.com/sluice/sluice/watchdog"
)

// faultPhrases identify the specific kinds of fault, in lower case. Every phrase contains its row's key, so a cheap
// search for the key rules out most lines.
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
	watchdog.LinkFailed: "a network link or the host at its other end stopped answering; have the fabric checked",
	watchdog.GPUError:   "a CUDA kernel failed, usually by the application's fault; try compute-sanitizer",
	watchdog.GPULost:    "a GPU has disappeared; exclude its host, and tell the host's administrator",
	Fatal:               "the job met an error that it does not recover from; look for the earliest, since it may have caused the others",
}

// A Fault quotes its first line and up to maxOthers more, each shortened to quotedBytes.
const maxOthers, quotedBytes = 20, 500

// A faultList holds at most one Fault of each kind.
type faultList struct {
	found []Fault
	// Realm's out-of-buffers records show that the job has at least minRanks ranks, and ran with obcount buffers. Both
	// are 0 if there was no such record.
	minRanks, obcount int
	// errors counts the records at the error level that are not faults.
	errors     int64
	firstError Quote
	// dropped counts the lines that Sluice reports having dropped from its log.
	dropped int64

	lower []byte // The text that is being searched, in lower case.
}

// search looks for a fault in a text, and counts the text toward at most one.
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

// searchDropped reports whether text is Sluice's notice of dropped log lines, and if so adds up their count.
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
		table[i] = byte(i)
		if 'A' <= i && i <= 'Z' {
			table[i] += 'a' - 'A'
		}
	}
	return table
}()

// add counts the text that is being searched as a line of a fault. It relies on l.lower.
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

// inevitableHang starts the record that a rank logs, in newer versions of Realm, when it has more endpoints than output
// buffers. The rank then aborts instead of freezing. The record continues:
//
//	... on node RANK. This node was configured with the option -gex:obcount to have COUNT but ...
const inevitableHang = "Detected inevitable hang"

// searchOutOfBuffers reports whether text is an inevitableHang record, and if so adds the fault. The record may be
// truncated, so the rank and the count are optional.
func (l *faultList) searchOutOfBuffers(text []byte, rank int, at position) bool {
	_, rest, found := bytes.Cut(text, []byte(inevitableHang))
	if !found {
		return false
	}
	c := cursor{rest: rest}
	c.until(" on node ")
	node := c.rank()
	c.expect(".")
	if !c.failed {
		rank = node
		l.minRanks = max(l.minRanks, node+1)
	}
	c.until("-gex:obcount to have ")
	count := c.number()
	c.expect(" ")
	if !c.failed && count <= maxObcount {
		l.obcount = max(l.obcount, int(count))
	}
	l.add(watchdog.OBCount, text, rank, at)
	return true
}
