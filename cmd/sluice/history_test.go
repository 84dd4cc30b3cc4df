package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// loseRank runs a job whose rank 1 is killed, and returns its working directory and standard error.
func loseRank(t *testing.T, line string, env ...string) (dir, stderr string) {
	t.Helper()
	j := sluice(t, line).with(env...).asJob(3)
	j.signal(1, unix.SIGKILL)
	return j.Dir, j.ends(70)
}

func listingOf(t *testing.T, store string) history.Listing {
	t.Helper()
	return decode[history.Listing](t, sluice(t, "history -json -store", store).succeeds())
}

func TestHostThatLosesRanksIsRemembered(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	store, env := filepath.Join(state, "sluice", "history"), []string{"XDG_STATE_HOME=" + state, "SLURMD_NODENAME=gpu17"}
	sluice(t, "run -n 2 -- SELF circle").with(env...).exits(0)
	sluice(t, "run -n 2 -- false").with(env...).exits(1)
	if files, err := os.ReadDir(state); err != nil || len(files) > 0 {
		t.Errorf("jobs with no verdict have left %v: %v", files, err)
	}

	// The first job writes no journals, so the launcher learns of its verdict only from the ranks.
	_, stderr := loseRank(t, "run -n 3 -- SELF circle -wd:journal off -password hunter2", env...)
	if strings.Contains(stderr, "culprit before") {
		t.Errorf("the first job names an earlier culprit:\n%s", stderr)
	}
	_, stderr = loseRank(t, "run -n 3 -store "+store+" -- SELF circle -gex:obcount 8", env[1])
	earlier := find(t, stderr, `^sluice run: host gpu17 has been a culprit before, in 1 earlier job, the latest being (\w+); see sluice history -store `+store+`$`)[0]

	stdout := sluice(t, "history").with(env...).succeeds()
	find(t, stdout, `^`+earlier+` .* peer-lost +rank 1 on gpu17 +-wd:journal off +-\n\w+ .* peer-lost +rank 1 on gpu17 +-gex:obcount 8 +-\n\n`)
	find(t, stdout, `^  host gpu17: 2 jobs \(2 peer-lost\)(?s:.*)^--exclude=gpu17\n\z`)
	l := listingOf(t, store)
	stdout, _ = sluice(t, "report -store", store, l.Jobs[1].Folder).exits(0)
	find(t, stdout, `^  host gpu17 has been a culprit before, in 1 earlier job.*; see sluice history -store `+store+`$`)
	stdout, _ = sluice(t, "report -store", store, earlier).exits(0)
	find(t, stdout, `\Asluice watchdog: cause=peer-lost culprit=1$`)
	l = listingOf(t, store)
	if len(l.Jobs) != 2 || l.Exclude != "gpu17" || strings.Contains(stdout, "culprit before") {
		t.Errorf("after the reports, the history has %+v, and the first job's is:\n%s", l, stdout)
	}
}

func TestStoreThatDoesNotExistIsNotCalledEmpty(t *testing.T) {
	t.Parallel()
	empty := t.TempDir()
	absent := filepath.Join(empty, "Ann's store")
	find(t, sluice(t, "history -store", empty).succeeds(), "holds no job yet")
	find(t, sluice(t, "history -store", absent).succeeds(), `\A`+absent+" does not exist")
	if !listingOf(t, empty).Exists || listingOf(t, absent).Exists {
		t.Error("the JSON does not tell the two apart")
	}
	_, stderr := sluice(t, "report no-such -store", absent).exits(1)
	find(t, stderr, `sluice history -store '`+empty+`/Ann'\\''s store' lists`)
}

func TestReportOutlivesTheFolder(t *testing.T) {
	t.Parallel()
	store, secrets := t.TempDir(), filepath.Join(t.TempDir(), "token")
	j := sluice(t, "run -n 3 -nodes 3 -store "+store+" -- sh -c", `echo "$SLUICE_TOKEN" >`+secrets+` && exec "$@"`,
		"sh", "SELF", "circle", "-wd:journal", ".", "-password", "hunter2").asJob(3)
	j.signal(1, unix.SIGKILL)
	j.ends(70)
	job := listingOf(t, store).Jobs[0]

	collector := oteltest.NewCollector(t)
	forms := func(store, name string) []string {
		page := filepath.Join(t.TempDir(), "page.html")
		text, stderr := sluice(t, "report -store", store, name, "-html", page, "-otlp", collector.URL).exits(0)
		asJSON, _ := sluice(t, "report -json -store", store, name).exits(0)
		html, err := os.ReadFile(page)
		testenv.Check(t, err)
		return []string{text, asJSON, string(html), find(t, stderr, `sent (\d+) operations`)[0]}
	}
	// This adds the job to a second store, as if another launcher had started the job.
	second := t.TempDir()
	want := forms(second, job.Folder)
	if len(decode[report.Summary](t, want[1]).PerRank) < 2 || want[3] == "0" {
		t.Fatalf("the journals gave %s spans and:\n%s", want[3], want[0])
	}
	// A purge removes the files first.
	testenv.Check(t, filepath.WalkDir(job.Folder, func(path string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() {
			return err
		}
		return os.Remove(path)
	}))
	purged := forms(store, job.Folder)
	testenv.Check(t, os.RemoveAll(job.Folder))
	for name, got := range map[string][]string{"purged": purged, "ID": forms(store, job.Job), "folder": forms(second, job.Folder)} {
		if !slices.Equal(got, want) {
			t.Errorf("by its %s, the report has %s spans and:\n%s\nwant %s and:\n%s", name, got[3], got[0], want[3], want[0])
		}
	}

	token, unread := os.ReadFile(secrets)
	filed, entries, err := history.Store{Folder: store}.Load(job.Job)
	testenv.Check(t, errors.Join(unread, err))
	stored, err := json.Marshal([]any{filed, entries})
	testenv.Check(t, err)
	if secret := strings.TrimSpace(string(token)); secret == "" || strings.Contains(string(stored), secret) || strings.Contains(string(stored), "hunter2") {
		t.Errorf("the store has the token %q or the program's arguments", secret)
	}
}

func TestBadStoreCostsOneWarning(t *testing.T) {
	t.Parallel()
	needMounts(t)
	const starved = "run -n 3 -nodes 3 -store %s -- SELF starve -gex:reclaim 0 -gex:obcount 1"
	sound := t.TempDir()
	sluice(t, fmt.Sprintf(starved, sound)).exits(70)
	dir, _ := loseRank(t, "run -n 3 -- SELF circle")

	// Each case puts a copy of the sound store, which has one job, on a tmpfs, and then makes that tmpfs unwritable.
	fill := func(freeKiB int) string {
		return fmt.Sprintf(`cat /dev/zero >filler 2>/dev/null; truncate -s -%dK filler`, freeKiB)
	}
	for _, c := range []struct{ name, damage, says string }{
		{"full", fill(0), "no space left on device"},
		// Badger's small files fit, and those that it maps do not.
		{"nearly full", fill(16), "its disk is full"},
		{"read-only", `mount -o remount,ro "$0"`, "read-only file system"},
	} {
		t.Run(c.name, func(t *testing.T) {
			store, after := t.TempDir(), t.TempDir()
			onDisk := func(command *invocation) *invocation {
				script := fmt.Sprintf(`mount -t tmpfs -o size=1m none "$0" && (cd "$0" && cp -r %[1]s/* . && { %[2]s; }) && "$@"; status=$?
					"$1" history -json -store "$0" >%[3]s/listing; ls "$0" >%[3]s/files; exit $status`, sound, c.damage, after)
				return command.under("unshare", "--map-root-user", "--mount", "sh", "-c", script, store)
			}
			warning := `warning: cannot add to the history of jobs in ` + store + `: .*` + c.says + `.*\n\z`
			stdout, stderr := onDisk(sluice(t, "report -store", store, dir)).exits(0)
			find(t, stdout, `\Asluice watchdog: cause=peer-lost culprit=1$`)
			find(t, stderr, `\Asluice: `+warning)
			_, stderr = onDisk(sluice(t, fmt.Sprintf(starved, store))).exits(70)
			find(t, stderr, `^sluice run: `+warning)
			find(t, stderr, "history of jobs")

			listing, errListing := os.ReadFile(filepath.Join(after, "listing"))
			files, errFiles := os.ReadFile(filepath.Join(after, "files"))
			testenv.Check(t, errors.Join(errListing, errFiles))
			if jobs := decode[history.Listing](t, string(listing)).Jobs; len(jobs) != 1 || strings.Contains(string(files), "draft") {
				t.Errorf("the store now has the jobs %+v and the files:\n%s", jobs, files)
			}
		})
	}

	t.Run("damaged", func(t *testing.T) {
		logs, err := filepath.Glob(sound + "/*/*.vlog")
		testenv.Check(t, errors.Join(err, os.Truncate(logs[0], 100)))
		stdout, stderr := sluice(t, "history -store", sound).exits(1)
		find(t, stdout, `\A.* is damaged, and none of its jobs could be read\n\z`)
		find(t, stderr, "remove "+filepath.Dir(logs[0]))
		stdout, _ = sluice(t, "history -json -store", sound).exits(1)
		if l := decode[history.Listing](t, stdout); !slices.Equal(l.Damaged, []string{filepath.Dir(logs[0])}) {
			t.Errorf("the JSON has %+v", l)
		}

		const warning = `\Asluice: warning: a part of the history of jobs is damaged.*\n\z`
		stdout, stderr = sluice(t, "report -store", sound, dir).exits(0)
		find(t, stdout, `\Asluice watchdog: cause=peer-lost culprit=1$`)
		find(t, stderr, warning)
		stdout, stderr = sluice(t, "history -store", sound).exits(0)
		find(t, stdout, " peer-lost (?s:.*)jobs may be missing")
		find(t, stderr, warning)
	})
}
