package main

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func lockStore(t *testing.T, store string) (release func()) {
	t.Helper()
	lock, err := os.Create(filepath.Join(store, "history-lock"))
	testenv.Check(t, err)
	testenv.Check(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	return func() { testenv.Check(t, lock.Close()) }
}

func TestRunSaysHowTheJobEndedBeforeItWaitsForTheStore(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	release := lockStore(t, store)
	j := sluice(t, "run -n 3 -store "+store+" -- SELF circle").asJob(3)
	j.signal(1, unix.SIGKILL)
	j.awaitStderr("sluice run: rank 1 was killed")
	release()
	j.ends(70)
	if jobs := listingOf(t, store).Jobs; len(jobs) != 1 {
		t.Errorf("the store has %d jobs", len(jobs))
	}
}

func TestReportDoesNotWaitForTheStore(t *testing.T) {
	t.Parallel()
	earlier := t.TempDir()
	loseRank(t, "run -n 3 -store "+earlier+" -- SELF circle")
	dir, _ := loseRank(t, "run -n 3 -- SELF circle")

	// Each case blocks the store until the report has been printed. If the command waited for the store, it would time
	// out first and print a warning.
	for name, hold := range map[string]func(t *testing.T, store string) (release func()){
		"locked": lockStore,
		// Opening a pipe blocks, as on a disk that hangs.
		"hung": func(t *testing.T, store string) func() {
			format, spare := filepath.Join(store, "history-format"), filepath.Join(store, "spare")
			testenv.Check(t, os.Rename(format, spare))
			testenv.Check(t, unix.Mkfifo(format, 0o600))
			return func() {
				var pipe *os.File
				until(t, func() bool {
					pipe, _ = os.OpenFile(format, os.O_WRONLY|unix.O_NONBLOCK, 0) // It fails until there is a reader.
					return pipe != nil
				})
				testenv.Check(t, os.Rename(spare, format))
				_, err := pipe.WriteString(`{"format": 1}`)
				testenv.Check(t, err)
				testenv.Check(t, pipe.Close())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			store := filepath.Join(t.TempDir(), "store")
			testenv.Check(t, os.CopyFS(store, os.DirFS(earlier)))
			release := hold(t, store)
			c := sluice(t, "report -store", store, dir).with(realTimeoutsEnv + "=1")
			c.Stdout = nil
			stdout, err := c.StdoutPipe()
			testenv.Check(t, err)
			c.start()
			lines := bufio.NewReader(stdout)
			first, err := lines.ReadString('\n')
			testenv.Check(t, err)
			release()
			rest, _ := lines.ReadString(0)
			_, stderr := c.exits(0)
			find(t, first+rest+stderr, "has been a culprit before, in 1 earlier job")
			if jobs := listingOf(t, store).Jobs; len(jobs) != 2 || strings.Contains(stderr, "warning") {
				t.Errorf("the store has %d jobs, and standard error:\n%s", len(jobs), stderr)
			}
		})
	}

	t.Run("nor for its reader", func(t *testing.T) {
		store := t.TempDir()
		r, w, err := os.Pipe()
		testenv.Check(t, err)
		testenv.Check(t, r.Close())
		c := sluice(t, "report -store", store, dir)
		c.Stdout = w
		_, stderr := c.exits(128 + int(unix.SIGPIPE))
		testenv.Check(t, w.Close())
		if jobs := listingOf(t, store).Jobs; len(jobs) != 1 || stderr != "" {
			t.Errorf("the store has %d jobs, and standard error:\n%s", len(jobs), stderr)
		}
	})
}

// The history's copy may be from a time when the job was still running.
func TestDemoIsStoredAndReportPrefersItsFolder(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	demo := sluice(t, "demo -n 3 -nodes 3 -gex:reclaim 0 -gex:obcount 1 -store", store)
	demo.exits(70)
	jobs := listingOf(t, store).Jobs
	if len(jobs) != 1 || jobs[0].Cause != "obcount" {
		t.Fatalf("the store has %+v", jobs)
	}
	beside := sluice(t, "report -store", store, jobs[0].Job)
	beside.Dir = demo.Dir
	find(t, beside.succeeds(), `\Asluice watchdog: cause=obcount `)
	_, stderr := sluice(t, "report -store", store, jobs[0].Job).exits(0)
	find(t, stderr, "as the history has it")
}

func TestHistorySuppliesWhatAFolderHasLost(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	sluice(t, "run -n 3 -nodes 3 -store "+store+" -- SELF starve -gex:reclaim 0 -gex:obcount 1 -wd:journal .").exits(70)
	folder := listingOf(t, store).Jobs[0].Folder
	verdict := filepath.Join(folder, journal.ReportFile)
	want := sluice(t, "report -store", store, verdict).succeeds()
	for _, step := range []struct {
		rank    int
		lacking string
	}{{1, "rank 1"}, {0, "ranks 0-1"}, {2, "ranks 0-2"}} {
		testenv.Check(t, os.RemoveAll(journal.RankFolder(folder, step.rank)))
		got, stderr := sluice(t, "report -store", store, folder).exits(0)
		find(t, stderr, "no readable journal of "+step.lacking+", so the history's")
		if got != want {
			t.Errorf("without %s, the report is:\n%s\nwant:\n%s", step.lacking, got, want)
		}
	}

	testenv.Check(t, os.Truncate(verdict, 40))
	stdout, _ := sluice(t, "report -store", store, folder).exits(0)
	find(t, stdout, `\Asluice watchdog: cause=obcount (?s:.*)^  report.json is left out: it is damaged$`)
	stdout, _ = sluice(t, "report", folder).exits(1)
	find(t, stdout, `\Asluice report: nothing could be read\n(?s:.*)^  report.json is left out: it is damaged$`)
}

func TestAdvisedReportWorksThoughNoJournalCouldBeWritten(t *testing.T) {
	t.Parallel()
	needMounts(t)
	state, store := "XDG_STATE_HOME="+t.TempDir(), t.TempDir()
	for flag, advice := range map[string]string{"": `evidence, run: sluice (report /\S+)$`, "-store " + store: `^sluice run: the job left no journal.*: sluice (report .*)$`} {
		c := sluice(t, "run -n 3 -nodes 3 "+flag+" -- SELF starve -gex:reclaim 0 -gex:obcount 1").with(state)
		_, stderr := c.under("unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o ro none "$0" && cd "$0" && exec "$@"`, c.Dir).exits(70)
		stdout, _ := sluice(t, find(t, stderr, advice)[0]).with(state).exits(0)
		find(t, stdout, `\Asluice watchdog: cause=obcount `)
	}
}
