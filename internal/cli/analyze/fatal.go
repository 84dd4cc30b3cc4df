package analyze

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/sluice/sluice/watchdog"
)

// Fatal is the kind of a Fault whose lines report an unrecoverable failure that fits no more specific kind.
const Fatal watchdog.Cause = "fatal"

// fatalPatterns match, in lower case, what a failing process prints without a Realm log level, or at the error level.
// Every match contains the pattern's key, so a cheap search for the key rules out most lines.
//
// SIGINT, SIGTERM and SIGKILL are left out, because they are how a frozen job gets ended.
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
	// harmlessCUDA matches the CUDA results that are not failures.
	harmlessCUDA = regexp.MustCompile(`not_?ready|already_?enabled|\bno error\b|cuda_?success`)
	// writerRank matches the phrases in which GASNet and Realm name the rank that writes the line.
	writerRank = regexp.MustCompile(`(?:\(proc|received by node) (\d+)`)
)

// isFatal reports whether a text, given in lower case, reports a fatal error. Realm survives some of the errors that it
// logs, so a text at the error level must also match a pattern.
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
	return c.rank()
}

// wording returns the words of a line that contain no digit. Lines that differ only in ranks, addresses, times and
// numbered hosts therefore have the same wording.
func wording(lower []byte) string {
	words := bytes.FieldsFunc(lower, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	words = slices.DeleteFunc(words, func(word []byte) bool { return bytes.ContainsAny(word, "0123456789") })
	return string(bytes.Join(words, []byte(" ")))
}
