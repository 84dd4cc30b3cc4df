package runtime

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestReportOf100000CopiesOn220RanksFitsAScreen(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector makes this twenty times slower, and smaller tests run the same code")
	}
	const (
		ranks, copies = 220, 100_000
		stopped       = 7
		columns, rows = 100, 24
	)
	path := filepath.Join(t.TempDir(), "report.json")
	args := "-wd:timeout 1 -wd:action error -gex:obcount 2 -gex:obsize 4k -ll:cpu 1 -wd:report '" + path + "'"
	simulate(t, spec{ranks: ranks, args: args, simBytes: 4096, adjust: victim(stopped)}, func(t *testing.T, j *job) {
		defer j.abandon()
		dst := j.zeros(stopped, 8)
		j.hold(stopped, true)
		var last Event
		for rank, rt := range j.ranks {
			if rank == stopped {
				continue
			}
			src := j.zeros(rank, 8)
			for range copies/(ranks-1) + 1 {
				last = rt.Copy(bg, dst, src, Label("halo"))
			}
		}
		report := verdictOf(t, j.ranks[ranks-1].Wait(bg, last), watchdog.PeerStalled)
		wantOneReport(t, j, "sluice watchdog: cause=peer-stalled culprit=7")
		wantPhrases(t, j.stderr.String(), report.String())
		wantPhrases(t, report.String(), "100083 copies started, 0 completed, on the 219 of 220 ranks", "100083 copies on ranks 0-6,8-219", `"halo"`)
		used := 0
		for line := range strings.Lines(report.String()) {
			used += (len(line)-2)/columns + 1
		}
		if used > rows {
			t.Errorf("the report takes %d rows:\n%v", used, report)
		}

		var filed watchdog.Report
		check(t, json.Unmarshal(must(os.ReadFile(path)), &filed))
		if !reflect.DeepEqual(&filed, report) || len(filed.Backlog[0].Ranks) != ranks-1 || len(filed.Stuck) != 20 {
			t.Errorf("the file holds %+v", filed)
		}
	})
}
