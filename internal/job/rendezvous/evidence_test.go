package rendezvous

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestLauncherKeepsTheFirstEvidenceOfTheLatestJobs(t *testing.T) {
	s, err := Listen(1, 1)
	testenv.Check(t, err)
	job, err := Detect(t.Context(), getenvOf(s.Env(0)...))
	testenv.Check(t, err)
	large := strings.Repeat("x", 4*maxBodyBytes)
	for id := range keptJobs + 1 {
		for _, body := range []string{large, "later"} {
			job.SendEvidence(fmt.Sprint(id), func() []byte { return []byte(body) })
		}
	}
	_, _ = job.Launcher.Close(), s.Close()
	kept := s.State().Evidence
	if len(kept) != keptJobs {
		t.Fatalf("%d jobs are kept, want %d", len(kept), keptJobs)
	}
	for i, e := range kept {
		if e.Job != fmt.Sprint(i+1) || string(e.Body) != large {
			t.Errorf("job %s has %.20q, want job %d's first", e.Job, e.Body, i+1)
		}
	}
}
