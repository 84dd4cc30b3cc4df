package runtime

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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

func TestReportIsWrittenToItsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report.json")
	for _, file := range []string{path, filepath.Join(path, "not a folder")} {
		simulate(t, spec{ranks: 3, args: "-gex:reclaim 0 -gex:obcount 1 -wd:action error -wd:report '" + file + "'"}, func(t *testing.T, j *job) {
			want := verdictOf(t, errors.Join(j.allToAll(8, false)...), watchdog.OBCount)
			check(t, errors.Join(j.close()...))
			if file != path {
				wantPhrases(t, j.stderr.String(), "cannot write -wd:report")
				return
			}
			var got watchdog.Report
			check(t, json.Unmarshal(must(os.ReadFile(path)), &got))
			if got.String() != want.String() || got.Version != 1 {
				t.Errorf("the file holds %+v", got)
			}
		})
	}
}

func TestReportComesThoughItsFirstChoiceOfReporterIsStopped(t *testing.T) {
	simulate(t, spec{ranks: 5, adjust: victim(0, 3)}, func(t *testing.T, j *job) {
		defer j.abandon()
		time.Sleep(time.Second)
		j.hold(0, true)
		j.kill(3)
		time.Sleep(2 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-lost culprit=3")
		wantPhrases(t, j.stderr.String(), "no answer in time from rank 0")
		time.Sleep(3 * time.Second)
	})
}

func TestRankThatGetsNoAnswerReportsAloneAndSaysSo(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-gex:reclaim 0 -gex:obcount 1"}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt, src := j.ranks[2], j.zeros(2, 8)
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(0, 8), src)))
		j.control[2].Hold(true)
		began := time.Now()
		report := verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), src)), watchdog.OBCount)
		if took := time.Since(began); took < 2*time.Second || took > 4*time.Second {
			t.Errorf("it gave up on the others after %v", took)
		}
		wantPhrases(t, report.String(), "no answer in time from ranks 0-1", "rerun with: -gex:obcount 2")
	})
}

func TestRanksThatEndAfterAnEvictionLeaveItsReportAlone(t *testing.T) {
	for name, ending := range map[string][]int{"the evicted rank": {2}, "the others": {0, 1}} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "report.json")
			simulate(t, spec{ranks: 3, args: "-wd:action error -wd:idle 5 -wd:report " + file}, func(t *testing.T, j *job) {
				defer j.abandon()
				wantCulprits(t, verdictOf(t, j.ranks[0].Wait(bg, j.ranks[2].NewUserEvent("never").Event()), watchdog.AppStalled), 2)
				time.Sleep(time.Second)
				check(t, errors.Join(j.each(func(rank int) error {
					if slices.Contains(ending, rank) {
						verdictOf(t, j.ranks[rank].Close(), watchdog.AppStalled)
					}
					return nil
				})...))
				time.Sleep(5 * time.Second)
				wantOneReport(t, j, "sluice watchdog: cause=app-stalled culprit=2")
				wantPhrases(t, j.stderr.String(), "peer-lost", "which follows from an earlier verdict")
				wantPhrases(t, string(must(os.ReadFile(file))), `"cause": "app-stalled"`)
			})
		})
	}
}

func TestCulpritInsideCloseHasItsStateInTheReport(t *testing.T) {
	simulate(t, spec{ranks: 3, adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt := j.ranks[1]
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(0, 8), j.zeros(1, 8))))
		time.Sleep(1250 * time.Millisecond)
		go func() { _ = rt.Close() }()
		synctest.Wait()
		j.hold(1, true)
		time.Sleep(62 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-stalled culprit=1")
		wantPhrases(t, j.stderr.String(), "last heard 6", "inside Close at watchdog_report_test.go:", "1 of 1 copies completed")
	})
}
