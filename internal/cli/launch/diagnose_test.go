package launch

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestOnlyAJobThatStandsStillIsExplained(t *testing.T) {
	rank := func(stillSeconds float64, waits int) status.Rank {
		return status.Rank{Condition: status.Running, Row: journal.Row{StillSeconds: stillSeconds, Waits: make([]watchdog.Backlog, waits)}}
	}
	suspicion := func(atWork bool) *journal.Diagnosis {
		return &journal.Diagnosis{Report: watchdog.Report{Culprits: []int{1}}, Basis: journal.BySuspicion, MayBeComputing: atWork}
	}
	verdict := &journal.Diagnosis{Basis: journal.ByVerdict}
	for name, c := range map[string]struct {
		job       status.Job
		explained bool
	}{
		"no rank answers":                {},
		"one rank makes progress":        {job: status.Job{Ranks: []status.Rank{rank(9, 1), rank(0.1, 1)}}},
		"nothing waits":                  {job: status.Job{Ranks: []status.Rank{rank(9, 0), rank(9, 0)}}},
		"it has gone on after a verdict": {job: status.Job{Diagnosis: verdict, Ranks: []status.Rank{rank(0, 1)}}},
		"one waits and none moves":       {job: status.Job{Diagnosis: suspicion(false), Ranks: []status.Rank{rank(1.5, 1), rank(9, 0)}}, explained: true},
		"one waits and another computes": {job: status.Job{Diagnosis: suspicion(true), Ranks: []status.Rank{rank(20, 1), rank(20, 0)}}},
		"the only rank is stopped":       {job: status.Job{Ranks: []status.Rank{{Condition: status.Stopped}}}, explained: true},
	} {
		if text := explain(c.job); strings.HasPrefix(text, standstillMessage) != c.explained {
			t.Errorf("%s: %q", name, text)
		}
	}
}

// A rank that accepts the launcher's status request and never replies delays the first signal.
func TestSecondSignalDoesNotWaitForTheDiagnosis(t *testing.T) {
	id := fmt.Sprintf("t%d", os.Getpid())
	silent, err := net.Listen("unix", fmt.Sprintf("@sluice-status-1 %d %s 0 1", os.Geteuid(), id))
	testenv.Check(t, err)
	defer func() { _ = silent.Close() }()
	// The second round shows that the launcher has read the job's ID.
	l := job{Ranks: 1, Script: `exec "$SELF" rank catch init=` + id + ` join say=ready signal hang`}.start(t)
	l.expect(1, "ready")
	l.signal(unix.SIGINT)
	query, err := silent.Accept()
	testenv.Check(t, err)
	defer func() { _ = query.Close() }()
	l.signal(unix.SIGTERM)
	l.exits(130)
}

func TestInterruptNamesTheRankThatInitWaitsFor(t *testing.T) {
	s, err := rendezvous.Listen(2, 1)
	testenv.Check(t, err)
	defer func() { _ = s.Close() }()
	wantText(t, diagnose(s), "")
	for _, variable := range s.Env(0) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	waiting, err := rendezvous.Detect(t.Context(), os.Getenv)
	testenv.Check(t, err)
	defer func() { _ = waiting.Launcher.Close() }()
	go func() { _, _ = waiting.Launcher.Exchange(t.Context(), nil, false) }()
	eventually(t, "the wait has lasted", func() bool { return diagnose(s) != "" })
	wantText(t, diagnose(s), standstillMessage+": ranks were waiting in Init for rank 1\n")
}
