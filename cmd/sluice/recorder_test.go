package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

func init() { rankPrograms["circle"], rankPrograms["abort-on-cue"] = circle, abortOnCue }

// abortOnCue has rank 0 abort when input ends. Every rank exits on its first error, without Close.
func abortOnCue(ctx context.Context, r *ring) error {
	var err error
	if r.rt.Rank() == 0 {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
		err = r.rt.Abort(io.EOF)
	} else {
		err = r.rt.World().Barrier(ctx)
	}
	os.Exit(runtime.ExitStatus(err))
	return nil
}

// circle copies around the ring until input ends. It takes only a hundred steps a second, because many such jobs run at
// once and at full speed they would starve each other of CPU time.
func circle(ctx context.Context, r *ring) error {
	var inputEnded atomic.Int32
	if r.rt.Rank() == 0 {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
			inputEnded.Store(1)
		}()
	}
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for ; ; <-tick.C {
		if err := r.step(ctx); err != nil {
			return err
		}
		if ended, err := runtime.AllReduce(ctx, r.rt.World(), inputEnded.Load(), runtime.Sum); err != nil || ended > 0 {
			return err
		}
	}
}

// TestRecorder uses subtests so that their waits overlap.
func TestRecorder(t *testing.T) {
	t.Parallel()
	testenv.AtOnce(t, map[string]func(*testing.T){
		"healthy":       healthyJobRecordsNothing,
		"verdict":       verdictIsRecordedAndRerunsDoNotMix,
		"bad disk":      badDiskCostsOneWarning,
		"hung at Close": healthyJobEndsThoughTheDiskHangs,
	})
}

// These jobs allow a rank only a few seconds of silence, so no parallel test runs beside them.
func TestRecorderWhileARankIsStopped(t *testing.T) {
	testenv.AtOnce(t, map[string]func(*testing.T){
		"killed":  stoppedRankIsNamedAfterAllAreKilled,
		"hung":    verdictComesThoughTheDiskHangs,
		"status":  statusAnswersWhileARankIsStopped,
		"resumed": resumedRankIsNotBlamedThoughItsWatcherIsStopped,
	})
}

func circling(t *testing.T, args string) *invocation {
	t.Helper()
	return sluice(t, "run -n 3 -nodes 3 -- SELF circle "+args)
}

func summaryOf(t *testing.T, folder string) report.Summary {
	t.Helper()
	stdout, _ := sluice(t, "report -json", folder).exits(0)
	return decode[report.Summary](t, stdout)
}

func journals(t *testing.T, parent string) []string {
	t.Helper()
	found, err := filepath.Glob(parent + "/sluice-*/rank-*/" + journal.RecordsFile)
	testenv.Check(t, err)
	return found
}

func healthyJobRecordsNothing(t *testing.T) {
	j := startJob(t, 3, 3, "circle")
	j.staysQuiet(0)
	if files, err := os.ReadDir(j.Dir); err != nil || len(files) > 0 {
		t.Errorf("the working directory has %v, %v", files, err)
	}
	_, stderr := sluice(t, "report", j.Dir).exits(1)
	find(t, stderr, "holds no journal")

	testenv.Check(t, os.MkdirAll(filepath.Join(j.Dir, "sluice-a", "rank-0"), 0o700))
	stdout, stderr := sluice(t, "report", j.Dir).exits(1)
	find(t, stdout, "rank 0's journal is left out")
	find(t, stderr, "nothing is known of the job")
}

func stoppedRankIsNamedAfterAllAreKilled(t *testing.T) {
	// A report still counts a warning for two seconds after it has cleared. With a longer
	// -wd:warn, none from before the stop can be so recent.
	const warn = 3 * time.Second
	j := circling(t, fmt.Sprint("-wd:action warn -wd:warn ", warn)).asJob(3)
	began := time.Now()
	j.stop(1)
	// The stopped rank has a journal only if such an earlier warning made it start one.
	recorded := slices.ContainsFunc(journals(t, j.Dir), func(path string) bool { return strings.Contains(path, "/rank-1/") })
	folder := find(t, j.awaitWarning(1), `; for the evidence, run: sluice report '?([^'\n]+)'?$`)[0]
	// A warning waits at most three seconds for its journal, and a busy machine can take longer to write it.
	if time.Since(began) > warn+3*time.Second {
		until(t, func() bool { return len(journals(t, j.Dir)) > 0 && summaryOf(t, folder).Basis == journal.ByWarning })
	}
	for rank := range j.ranks {
		_ = unix.PidfdSendSignal(j.pidfds[j.ranks[rank]], unix.SIGKILL, nil, 0) // The first kill may have ended the job.
	}
	_ = j.Wait() // Its status depends on what the last ranks saw of the first.

	s := summaryOf(t, folder)
	if s.Cause != watchdog.PeerStalled || !slices.Equal(s.Culprits, []int{1}) || slices.Contains(s.Missing, 1) == recorded || filepath.Dir(folder) != j.Dir {
		t.Errorf("%s has %s, without ranks %v", folder, s.Headline(), s.Missing)
	}
	find(t, sluice(t, "report", folder).succeeds(), fmt.Sprintf(`\Asluice report: cause=peer-stalled culprit=1\n(?:  .*\n)*  rank 1 \(pid %d on `, j.ranks[1]))
}

func verdictIsRecordedAndRerunsDoNotMix(t *testing.T) {
	dir := t.TempDir()
	printed := filepath.Join(dir, "printed.json")
	_, stderr := sluice(t, "demo -n 3 -nodes 3 -gex:reclaim 0 -gex:obcount 1 -wd:diagnose 1-2", "-wd:journal", dir, "-wd:report", printed).exits(70)
	folder := find(t, withoutRepeats(stderr), `^  for more evidence, run: sluice report '?([^'\n]+)'?\nrerun with: `)[0]
	sluice(t, "run -n 2 -nodes 2 -- SELF circle -wd:journal", dir).exits(0)

	text, err := os.ReadFile(printed)
	testenv.Check(t, err)
	want := decode[watchdog.Report](t, string(text))
	if kept, err := os.ReadFile(filepath.Join(folder, "report.json")); string(kept) != string(text) {
		t.Errorf("the folder's report differs from -wd:report's: %v\n%s", err, kept)
	}
	s := summaryOf(t, folder)
	if want.Journal != folder {
		t.Errorf("the report's journal is %q, want %q", want.Journal, folder)
	}
	want.Journal, want.Inspect = "", ""
	if s.Basis != journal.ByVerdict || !reflect.DeepEqual(s.Report, want) || !slices.Equal(s.Missing, []int{0}) {
		t.Errorf("without ranks %v, by %s:\n%v\nwant:\n%v", s.Missing, s.Basis, &s.Report, &want)
	}
	// The state is from before the verdict failed the copies.
	for _, r := range s.PerRank {
		if r.Pool.InUse != 1 || !strings.Contains(r.Waiting(), "waiting for a buffer") {
			t.Errorf("rank %d holds %d buffers, and has %q", r.Rank, r.Pool.InUse, r.Waiting())
		}
	}

	s = summaryOf(t, dir)
	moved := s.Completed / 2 * 7200
	if s.Basis != journal.Healthy || !s.Closed || moved == 0 || !slices.Equal(s.Traffic, []journal.Flow{{Src: 0, Dst: 1, Bytes: moved}, {Src: 1, Dst: 0, Bytes: moved}}) {
		t.Errorf("the rerun has %s, %d copies and traffic %v", s.Headline(), s.Completed, s.Traffic)
	}
}

// A pipe replaces about.json and blocks a rank's first write until the test opens it, as a slow disk would.
func TestSuddenVerdictLeavesTheJournalsOfAllRanks(t *testing.T) {
	const ranks, diskTime = 48, 600 * time.Millisecond
	j := inOwnNetwork(sluice(t, fmt.Sprintf("run -n %d -- SELF abort-on-cue", ranks))).asJob(ranks)
	folder := journal.Folder(j.Dir, j.awaitStatus("", func(job status.Job) bool { return job.Job != "" }).Job)
	var pipes []string
	for rank := 1; rank < ranks; rank += 2 {
		pipe := filepath.Join(journal.RankFolder(folder, rank), journal.AboutFile)
		testenv.Check(t, errors.Join(os.MkdirAll(filepath.Dir(pipe), 0o700), unix.Mkfifo(pipe, 0o600)))
		pipes = append(pipes, pipe)
	}
	testenv.Check(t, j.stdin.Close())
	j.awaitStderr("sluice watchdog: cause=aborted culprit=0")
	time.Sleep(diskTime)
	for _, pipe := range pipes {
		opened, err := os.OpenFile(pipe, os.O_RDWR, 0)
		testenv.Check(t, errors.Join(err, os.Remove(pipe)))
		t.Cleanup(func() { testenv.Check(t, opened.Close()) })
	}
	j.ends(70)

	for rank := range ranks {
		content, err := os.ReadFile(filepath.Join(journal.RankFolder(folder, rank), journal.RecordsFile))
		if found, damaged := journal.ParseRecords(content); damaged || found[journal.KeyVerdict] == nil {
			t.Errorf("rank %d's journal lacks the verdict: %v", rank, err)
		}
	}
}

func needMounts(t *testing.T) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), testenv.Program(t, "unshare"), "--map-root-user", "--mount", "true").CombinedOutput(); err != nil {
		testenv.Missing(t, "this test needs user and mount namespaces: %v: %s", err, output)
	}
}

func badDiskCostsOneWarning(t *testing.T) {
	needMounts(t)
	// Each rank needs two pages.
	for options, reason := range map[string]string{"ro": "read-only file system", "size=12k": "the disk is full|no space left on device"} {
		dir := t.TempDir()
		c := sluice(t, "run -n 3 -nodes 3 -- SELF circle -wd:journal", dir)
		_, stderr := c.under("unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o `+options+` none "$0" && exec "$@"`, dir).exits(0)
		find(t, stderr, `\Asluice: warning: the flight recorder has stopped on rank \d: .*(?:`+reason+`).*\n\z`)
	}
}

// hangDisk puts a pipe in the place of each rank's records. Opening it blocks, as on a disk that hangs.
func hangDisk(t *testing.T, dir string, ranks int) {
	t.Helper()
	until(t, func() bool { return len(journals(t, dir)) == ranks })
	for _, records := range journals(t, dir) {
		pipe := filepath.Join(dir, "pipe")
		testenv.Check(t, unix.Mkfifo(pipe, 0o600))
		testenv.Check(t, os.Rename(pipe, records))
	}
}

func verdictComesThoughTheDiskHangs(t *testing.T) {
	dir := t.TempDir()
	j := circling(t, "-wd:warn 500ms -wd:timeout 2s -wd:journal "+dir).with(realTimeoutsEnv + "=1").asJob(3)
	hangDisk(t, dir, 3)
	j.stop(2)
	j.awaitStderr("sluice watchdog: cause=peer-stalled culprit=2")
	j.awaitStderr("sluice run: warning: the history has only the verdict")
	j.ends(70)
}

func healthyJobEndsThoughTheDiskHangs(t *testing.T) {
	dir := t.TempDir()
	j := sluice(t, "run -n 2 -nodes 2 -- SELF circle -wd:journal", dir).asJob(2)
	hangDisk(t, dir, 2)
	for _, p := range proc.All() {
		if slices.Contains(j.ranks, p.Parent) {
			t.Errorf("a rank that records has started process %d", p.PID)
		}
	}
	testenv.Check(t, j.stdin.Close())
	find(t, j.ends(0), `\Asluice: warning: the flight recorder has stopped on rank \d: the disk has not answered.*\n\z`)
}
