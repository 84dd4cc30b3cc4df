package analyze

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/sluice/sluice/watchdog"
)

// Fatal is the kind of a Fault whose lines say that something failed for good, and have no
// more exact kind.
const Fatal watchdog.Cause = "fatal"

// fatalPatterns match, in lower case, what a failing process prints with no level of Realm's,
// or at the level of an error. Each holds its key, which rules out most lines in one search.
//
// SIGINT, SIGTERM and SIGKILL are left out, since they are how a frozen job is ended.
var fatalPatterns = []struct {
	key     string
	pattern *regexp.Regexp
}{
	// GASNet, Legion, and UCX's log.
	{"*** ", regexp.MustCompile(`\*\*\* (fatal error|caught a fatal signal)`)},
	{"legion error", regexp.MustCompile(`\blegion error\b`)},
	{"ucx ", regexp.MustCompile(`\bucx +(error|fatal)\b`)},
	// CUDA's driver, its runtime and their callers.
	{"cuda", regexp.MustCompile(`\bcuda_?error_?[a-z]|\bcuda (\w+ )?error\b|\bcuda failure\b`)},
	// UCX's handler of fatal errors writes "[HOST:PID:THREAD:TID] FILE:LINE  TEXT".
	{".c:", ucxHandler},
	{".h:", ucxHandler},
	{".inl:", ucxHandler},
	// The handlers of Realm and UCX, and mpirun: SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
	{"signal", regexp.MustCompile(`\bsignal (4|6|7|8|11) received by|(received|caught|exited on) signal (4|6|7|8|11)\b`)},
	// The C and C++ libraries, shells and Slurm.
	{"assertion", regexp.MustCompile("\\bassertion (`.*' )?fail")},
	{" called ", regexp.MustCompile(`\bterminate called (after|without)\b|\bcalled abort\b`)},
	{"segmentation fault", regexp.MustCompile(`\bsegmentation fault\b`)},
	{"bus error", regexp.MustCompile(`\bbus error\b`)},
	{"core dumped", regexp.MustCompile(`\(core dumped\)`)},
}

var (
	ucxHandler = regexp.MustCompile(`:\d+:\w+:\d+\] +\w+\.(c|h|inl):\d+ `)
	// harmlessCUDA matches results that are no failure.
	harmlessCUDA = regexp.MustCompile(`not_?ready|already_?enabled|\bno error\b|cuda_?success`)
	// writerRank matches where GASNet and Realm say which rank writes.
	writerRank = regexp.MustCompile(`(?:\(proc|received by node) (\d+)`)
)

// isFatal reports whether a text in lower case, of a level, tells of a fatal error. Realm
// logs some errors that it survives, so the level of an error is not enough.
func isFatal(lower []byte, severity level) bool {
	if severity != noLevel && severity != errorLevel {
		return severity > errorLevel
	}
	for _, f := range fatalPatterns {
		if bytes.Contains(lower, []byte(f.key)) && f.pattern.Match(lower) {
			return f.key != "cuda" || !harmlessCUDA.Match(lower)
		}
	}
	return false
}

// rankIn returns the rank that a fatal line names as its writer, or noRank.
func rankIn(lower []byte) int {
	match := writerRank.FindSubmatch(lower)
	if match == nil {
		return noRank
	}
	c := cursor{rest: match[1]}
	if rank := c.rank(); !c.failed {
		return rank
	}
	return noRank
}

// wording returns the words of a line that have no digit. Lines that differ only in ranks,
// addresses, times and numbered hosts have the same.
func wording(lower []byte) string {
	words := bytes.FieldsFunc(lower, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	words = slices.DeleteFunc(words, func(word []byte) bool { return bytes.ContainsAny(word, "0123456789") })
	return string(bytes.Join(words, []byte(" ")))
}
