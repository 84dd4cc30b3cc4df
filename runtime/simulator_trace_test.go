package runtime

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/watchdog"
)

const noRank = -1

type entryKind string

const (
	entryNote    entryKind = "-"
	entryFault   entryKind = "FAULT"
	entryWoke    entryKind = "wakes"
	entryCall    entryKind = "calls"
	entryResult  entryKind = "result"
	entryStderr  entryKind = "stderr"
	entryVerdict entryKind = "verdict"
	entryClosed  entryKind = "closed"
	entryExited  entryKind = "exits"
	entryFailed  entryKind = "FAILED"
)

type simEntry struct {
	at     time.Duration
	rank   int
	kind   entryKind
	text   string
	err    error
	report *watchdog.Report
	fault  *simFault
}

// A simTrace records everything that happened in a run, with times from the fake clock.
type simTrace struct {
	mu      sync.Mutex
	began   time.Time
	entries []simEntry
	// covered holds the features and the strikes that the run has had.
	covered map[string]bool
	// breaks counts the connections that the network has broken. It is set once the run is over.
	breaks int
}

// A simStderr receives one write for each message that a rank prints.
type simStderr func(text string)

func (w simStderr) Write(p []byte) (int, error) {
	w(strings.TrimSuffix(string(p), "\n"))
	return len(p), nil
}

func (t *simTrace) begin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.began, t.covered = time.Now(), map[string]bool{}
}

func (t *simTrace) cover(features ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, feature := range features {
		t.covered[feature] = true
	}
}

func (t *simTrace) add(e simEntry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e.at = time.Since(t.began)
	t.entries = append(t.entries, e)
}

func (t *simTrace) notef(rank int, format string, args ...any) {
	t.add(simEntry{rank: rank, kind: entryNote, text: fmt.Sprintf(format, args...)})
}

func (t *simTrace) failf(format string, args ...any) {
	t.add(simEntry{rank: noRank, kind: entryFailed, text: fmt.Sprintf(format, args...)})
}

// find returns the entries of a kind whose text has a prefix.
func (t *simTrace) find(kind entryKind, prefix string) (found []simEntry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		if e.kind == kind && strings.HasPrefix(e.text, prefix) {
			found = append(found, e)
		}
	}
	return found
}

func ofRank(entries []simEntry, rank int) []simEntry {
	return slices.DeleteFunc(slices.Clone(entries), func(e simEntry) bool { return e.rank != rank })
}

func (t *simTrace) failed() bool { return len(t.find(entryFailed, "")) > 0 }

// outcome lists the causes of the verdicts.
func (t *simTrace) outcome() string {
	var causes []string
	for _, e := range t.find(entryVerdict, "") {
		causes = append(causes, e.text)
	}
	slices.Sort(causes)
	return cmp.Or(strings.Join(slices.Compact(causes), ", "), "verified")
}

func (t *simTrace) now() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.began)
}

// failureText is what a failed run prints.
func (t *simTrace) failureText(s *scenario) string {
	return fmt.Sprintf("seed %d (%s) failed: %s\nrepeat with: go test ./runtime -run 'TestSimulator$' -sim.first %[1]d -sim.seeds 1 -count 1000 -failfast\n%[4]v%v",
		s.seed, s.faultNames(), t.find(entryFailed, "")[0].text, s, t)
}

func (t *simTrace) String() string {
	var b strings.Builder
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		who := "      "
		if e.rank != noRank {
			who = fmt.Sprint("rank ", e.rank)
		}
		fmt.Fprintf(&b, "%8.3fs %s %s %s", e.at.Seconds(), who, e.kind, e.text)
		if e.err != nil {
			fmt.Fprintf(&b, ": %v", e.err)
		}
		b.WriteByte('\n')
	}
	return b.String()
}
