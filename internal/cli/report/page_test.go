package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// A probeResult is what testdata/probe.js found on the page.
type probeResult struct {
	Title, Heading, Text, Readout string
	Sections, Boxes               []string
	Arrows, Lines, Foreign        int
	Shaded, Overflows             bool
}

// openInChromium opens a job's page in Chromium, which is allowed to reach nothing but that file.
func openInChromium(t *testing.T, r *journal.Recording) (seen probeResult) {
	t.Helper()
	var page bytes.Buffer
	probe, err := os.ReadFile("testdata/probe.js")
	if err := errors.Join(err, Summarize(r).WritePage(&page)); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "page.html")
	if err := os.WriteFile(path, []byte(page.String()+"<script>"+string(probe)+"</script>"), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=" + dir, "--window-size=1280,900", "--dump-dom", "file://" + path,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	dom, err := exec.CommandContext(t.Context(), testenv.Program(t, "chromium"), args...).Output()
	match := regexp.MustCompile(`data-seen="([^"]*)"`).FindSubmatch(dom)
	if match == nil {
		t.Fatalf("the probe did not run (%v) in: %.500s", err, dom)
	}
	text, err := url.PathUnescape(string(match[1]))
	if err := errors.Join(err, json.Unmarshal([]byte(text), &seen)); err != nil {
		t.Fatal(err)
	}
	return seen
}

func TestPageInChromium(t *testing.T) {
	deadlocked := stalledRing(8)
	task := watchdog.Operation{Kind: "task", Requester: 4, Rank: 5, Task: &watchdog.Task{Name: hostile, Rank: 5}}
	deadlocked.Verdict = &journal.Verdict{At: 1 << 60, Report: &watchdog.Report{
		Cause: watchdog.Deadlock, Culprits: []int{0, 5}, Cycle: []watchdog.Operation{{Kind: "user event"}, task}, CycleLength: 2, Stuck: []watchdog.Operation{task},
		Suspects: []watchdog.Suspect{{Rank: 5, Stacks: []watchdog.Stack{{Frames: []watchdog.Frame{{Function: hostile}}}}}},
	}}
	for name, c := range map[string]struct {
		job     *journal.Recording
		heading string
		boxes   []string
		arrows  int
	}{
		"8 ranks":   {stalledRing(8), "A rank does not answer: rank 1", []string{"ranks 2-6", "rank 7", "rank 0", "rank 1", "A rank does not answer"}, 4},
		"220 ranks": {stalledRing(220), "A rank does not answer: rank 1", []string{"ranks 2-218", "rank 219", "rank 0", "rank 1", "A rank does not answer"}, 4},
		"deadlock":  {deadlocked, "Deadlock: ranks 0,5", []string{"rank 0", "rank 5"}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			seen := openInChromium(t, c.job)
			if seen.Heading != c.heading || !slices.Equal(seen.Sections[:4], []string{"verdict", "chain", "traffic", "time"}) {
				t.Errorf("it opens with %q, and has sections %v", seen.Heading, seen.Sections)
			}
			if !slices.Equal(seen.Boxes, c.boxes) || seen.Arrows != c.arrows {
				t.Errorf("the chain has %q and %d arrows", seen.Boxes, seen.Arrows)
			}
			if !seen.Shaded || seen.Readout != "From rank 2 to rank 3: 1,002 B" || seen.Lines != 6 || seen.Overflows {
				t.Errorf("shaded %v, reading %q, with %d lines; overflows: %v", seen.Shaded, seen.Readout, seen.Lines, seen.Overflows)
			}
			if seen.Foreign != 0 || seen.Title == "run" || !strings.Contains(seen.Text, ":1 "+hostile+" on rank 0") {
				t.Errorf("names have not stayed text: %d foreign elements, title %q", seen.Foreign, seen.Title)
			}
		})
	}
}
