package main

import (
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// A transcript collects a command's standard error, and may be read while the command runs.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
	// read is how many bytes nextLineWith and skipAll have passed.
	read int
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

// String returns all that was written, whether it has been read or not.
func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// nextLineWith reads up to the first finished line that has the words.
func (s *transcript) nextLineWith(words string) (line string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		line, _, finished := strings.Cut(s.text.String()[s.read:], "\n")
		if !finished {
			return "", false
		}
		s.read += len(line) + 1
		if strings.Contains(line, words) {
			return line, true
		}
	}
}

// skipAll makes nextLineWith ignore what has been written so far.
func (s *transcript) skipAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read = s.text.Len()
}

// On a busy machine the watchdog may rightly warn of a rank that is slow to start. Such a
// warning comes before the ranks' announcements, and is not about the fault that a test plants.
func TestAWarningAtStartUpIsNotTakenForThePlantedFault(t *testing.T) {
	t.Parallel()
	j := sluice(t, "run -n 2 -- sh -c", `echo "rank 1 does not answer at start-up" >&2 && exec "$@"`,
		"sh", "SELF", "circle", "-wd:warn", "1s", "-wd:action", "warn", "-wd:journal", "off").asJob(2)
	until(t, func() bool { return strings.Count(j.stderr.String(), "at start-up\n") == 2 })
	j.stop(1)
	find(t, j.awaitStderr("rank 1 does not answer"), `^sluice: warning: .* looks like peer-stalled`)
	j.signal(1, unix.SIGCONT)
	check(t, j.stdin.Close())
	j.ends(0)
}
