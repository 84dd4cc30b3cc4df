package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// analysis holds the documented fields of the JSON.
type analysis struct {
	Started, Completed, Unreadable int
	Stuck                          []struct {
		Rank    *int
		After   string
		SrcRank *int `json:"src_rank"`
		DstRank *int `json:"dst_rank"`
	}
}

func TestAnalyzeAgreesWithGrepOnAStarvedDemo(t *testing.T) {
	_, log := sluice(t, "demo -gex:reclaim 0 -gex:obcount 2 -level dma=1,xplan=1").exits(70)
	c := sluice(t, "analyze -json")
	c.Stdin = strings.NewReader(log)
	stdout, _ := c.exits(70)
	got := decode[analysis](t, stdout)
	started, completed := strings.Count(log, " started "), strings.Count(log, " completed ")
	if got.Started != started || got.Completed != completed || len(got.Stuck) != started-completed || got.Unreadable != 0 {
		t.Fatalf("grep finds %d started and %d completed; analyze %d, %d, %d stuck and %d unreadable",
			started, completed, got.Started, got.Completed, len(got.Stuck), got.Unreadable)
	}
	oldest := find(t, log, `oldest stuck: copy (\S+) "tile" \(requested by rank (\d+)\), rank (\d+) host -> rank (\d+) host`)
	for _, s := range got.Stuck {
		if s.After == oldest[0] && *s.Rank == number(t, oldest[1]) && *s.SrcRank == number(t, oldest[2]) && *s.DstRank == number(t, oldest[3]) {
			return
		}
	}
	t.Errorf("the watchdog's oldest stuck copy, %v, is not listed", oldest)
}

func TestAnalyzeFindsNothingInAHealthyDemo(t *testing.T) {
	dir := t.TempDir()
	sluice(t, "demo -n 3 -level dma=1,xplan=1 -logfile", filepath.Join(dir, "run_%.log")).succeeds()
	stdout := sluice(t, "analyze", dir, "-json").succeeds()
	find(t, stdout, `"stuck": \[\]`)
	var logs strings.Builder
	for _, name := range []string{"run_0.log", "run_1.log", "run_2.log"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		logs.Write(data)
	}
	started, completed := strings.Count(logs.String(), " started "), strings.Count(logs.String(), " completed ")
	if got := decode[analysis](t, stdout); started == 0 || completed != started || got.Started != started || got.Completed != started {
		t.Errorf("grep finds %d started and %d completed; analyze: %s", started, completed, stdout)
	}
}

func TestAnalyzeReportsAHangThatRealmLogged(t *testing.T) {
	run := sluice(t, "analyze -")
	run.Stdin = strings.NewReader("[3 - 9] 0.1 {6}{gexobmgr}: Detected inevitable hang\n")
	stdout, stderr := run.exits(70)
	find(t, stdout, `-gex:obcount \d+`)
	if stderr != "" {
		t.Errorf("it also said %q", stderr)
	}
}

func TestAnalyzeRejectsBadInput(t *testing.T) {
	for _, c := range []struct {
		line, input string
		status      int
		says        string
	}{
		{"analyze -", "hello\n", 1, `no dma lines .* -level dma=1,xplan=1`},
		{"analyze no-such.log", "", 1, `no-such.log: no such file`},
		{"analyze -- -json", "", 1, `-json: no such file`},
		{"analyze -ranks 0 -", "", 2, `-ranks is 0, and must be from 1`},
		{"analyze - -obcount many", "", 2, `-obcount: use a whole number`},
		{"analyze -ranks 4", "[5 - 9] 0.1 {2}{dma}: dma request 5:1 completed - path=tcp\n", 2, `-ranks is 4, but the logs mention rank 5`},
	} {
		t.Run(c.line, func(t *testing.T) {
			run := sluice(t, c.line)
			run.Stdin = strings.NewReader(c.input)
			_, stderr := run.exits(c.status)
			find(t, stderr, `^sluice: .*`+c.says)
		})
	}
}
