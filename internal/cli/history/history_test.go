package history

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestMain(m *testing.M) {
	Intercept()
	_ = os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0") // This only makes the helpers exit sooner.
	os.Exit(m.Run())
}

// newStore returns a store whose timeout is long enough for a busy host.
func newStore(t *testing.T) Store {
	return Store{Folder: filepath.Join(t.TempDir(), "state", "history"), timeout: time.Minute}
}

// verdictOn returns job number n, which has one rank on each host and a verdict that names the culprits.
func verdictOn(n int, cause watchdog.Cause, hosts []string, culprits ...int) *journal.Recording {
	r := &journal.Recording{Job: journal.Job{Ranks: len(hosts)}, Folder: fmt.Sprintf("/scratch/sluice-%08x", n), Unread: map[int]error{}}
	verdict := &watchdog.Report{Version: 1, Cause: cause, Culprits: culprits, Ranks: len(hosts)}
	for rank, host := range hosts {
		r.RankRecords = append(r.RankRecords, journal.RankRecord{
			Identity: journal.Identity{
				Job: fmt.Sprintf("%08x", n), Rank: rank, Ranks: len(hosts), Host: host, PID: 100 + rank, Program: "heat", Began: time.Unix(1e9+int64(n), 0).UTC(),
			},
			State:  journal.State{At: 10 * time.Second},
			Latest: []journal.Operation{{Kind: "copy", Requester: rank, Number: 1}},
		})
		if slices.Contains(culprits, rank) && len(verdict.Suspects) < 4 {
			verdict.Suspects = append(verdict.Suspects, watchdog.Suspect{Rank: rank, Host: host, PID: 100 + rank})
		}
	}
	r.Identity, r.Verdict = r.RankRecords[0].Identity, &journal.Verdict{Report: verdict}
	return r
}

func lost(n int) *journal.Recording {
	return verdictOn(n, watchdog.PeerLost, []string{"a", "b", "c"}, 1)
}

// noise returns a text that takes at least that many bytes when it is compressed.
func noise(bytes int) string {
	var text strings.Builder
	for text.Len() < bytes*8/5 {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func listed(t *testing.T, s Store) (jobs []string) {
	t.Helper()
	entries, err := s.List()
	testenv.Check(t, err)
	for _, e := range entries {
		jobs = append(jobs, e.Job)
	}
	return jobs
}

func loaded(t *testing.T, s Store, job string) *StoredJob {
	t.Helper()
	filed, _, err := s.Load(job)
	if filed == nil || err != nil {
		t.Fatalf("job %s is %v: %v", job, filed, err)
	}
	return filed
}

func TestJobComesBackAsItWasFiled(t *testing.T) {
	s, r := newStore(t), lost(1)
	r.RankRecords, r.Unread[2], r.Damaged = r.RankRecords[:2], errors.New("it is empty"), []int{1}
	testenv.Check(t, errors.Join(s.Add(lost(2)), s.Add(r), s.Add(r), s.Add(&journal.Recording{Folder: "sluice-empty"})))
	if got := loaded(t, s, "00000001"); !reflect.DeepEqual(got.Recording, r) || got.Trimmed {
		t.Errorf("got  %+v\nwant %+v", got.Recording, r)
	}
	if jobs := listed(t, s); !slices.Equal(jobs, []string{"00000001", "00000002"}) {
		t.Errorf("the store lists %v", jobs)
	}
}

func TestJobWithOnlyAVerdictIsNamedByItsFolder(t *testing.T) {
	s, r := newStore(t), lost(7)
	r.RankRecords, r.Identity = nil, journal.Identity{}
	testenv.Check(t, errors.Join(s.Add(r), s.Add(lost(7))))
	if entries, err := s.List(); err != nil || len(entries) != 1 || entries[0].Program != "heat" {
		t.Errorf("the store lists %+v: %v", entries, err)
	}
}

func TestFilingAgainKeepsTheMoreCompleteEvidence(t *testing.T) {
	whole := lost(1)
	early, firstHost, otherHosts, damaged := lost(1), lost(1), lost(1), lost(1)
	early.Verdict = nil
	for i := range early.RankRecords {
		early.RankRecords[i].State.At = time.Second
	}
	firstHost.RankRecords, firstHost.Unread[1] = firstHost.RankRecords[:1], errors.New("it is empty")
	otherHosts.RankRecords, otherHosts.Verdict = otherHosts.RankRecords[1:], nil
	damaged.RankRecords[2].Latest, damaged.Damaged = nil, []int{2}
	for name, order := range map[string][]*journal.Recording{
		"while it ran, then at its end": {early, whole},
		"then an early copy":            {whole, early},
		"then a part":                   {whole, firstHost},
		"host by host":                  {firstHost, otherHosts},
		"then a damaged copy":           {whole, damaged},
		"after a damaged copy":          {damaged, whole},
	} {
		s := newStore(t)
		testenv.Check(t, errors.Join(s.Add(order[0]), s.Add(order[1])))
		if got := loaded(t, s, "00000001"); !reflect.DeepEqual(got.Recording, whole) || len(listed(t, s)) != 1 {
			t.Errorf("%s:\ngot  %+v\nwant %+v", name, got.Recording, whole)
		}
	}
}

func TestCompletedJobBeganWhenItsLowestRankDid(t *testing.T) {
	whole, rest := lost(1), lost(1)
	rest.RankRecords = rest.RankRecords[2:]
	rest.RankRecords[0].Identity.Began = whole.Identity.Began.Add(time.Second)
	rest.Identity = rest.RankRecords[0].Identity
	if added := (&StoredJob{Recording: whole}).Complete(rest); !slices.Equal(added, []int{0, 1}) || rest.Identity != whole.Identity {
		t.Errorf("with ranks %v added, the job is %+v, want %+v", added, rest.Identity, whole.Identity)
	}
}

func TestJobThatIsTooLargeKeepsItsDiagnosis(t *testing.T) {
	s, r := newStore(t), verdictOn(1, watchdog.PeerStalled, []string{"a", "b", "c", "d"}, 3)
	for i := range r.RankRecords {
		r.RankRecords[i].State.Snapshot.Evidence = []string{noise(maxEvidenceBytes / 3)}
	}
	testenv.Check(t, s.Add(r))
	got := loaded(t, s, "00000001")
	if !got.Trimmed || len(got.RankRecords) != 2 || got.Of(3) == nil || got.Of(3).Latest != nil || report.Summarize(got.Recording).Headline() != "cause=peer-stalled culprit=3" {
		t.Errorf("trimmed is %v, and %d ranks are left", got.Trimmed, len(got.RankRecords))
	}
	if r.RankRecords[3].Latest == nil {
		t.Error("the caller's recording was trimmed")
	}
}

func TestStoreIsInTheStateFolder(t *testing.T) {
	for _, c := range [][3]string{
		{"/state", "/home/a", "/state/sluice/history"},
		{"", "/home/a", "/home/a/.local/state/sluice/history"},
		{"relative", "/home/a", "/home/a/.local/state/sluice/history"},
		{"", "", ""},
	} {
		t.Setenv("XDG_STATE_HOME", c[0])
		t.Setenv("HOME", c[1])
		if path, err := (Store{}).Path(); path != c[2] || (err != nil) != (c[2] == "") {
			t.Errorf("with %q and %q it is %q: %v", c[0], c[1], path, err)
		}
	}
}

// sluice run wrote testdata/format1. Never regenerate it.
func TestFormatOneStillOpens(t *testing.T) {
	s := newStore(t)
	testenv.Check(t, os.CopyFS(s.Folder, os.DirFS("testdata/format1")))
	entries, err := s.List()
	testenv.Check(t, err)
	var got []string
	for _, e := range entries {
		summary := report.Summarize(loaded(t, s, e.Job).Recording)
		got = append(got, fmt.Sprintf("%s %s %v %q %q; %s, %d journals", e.Program, e.Cause, e.Blamed, e.Flags, e.Rerun, summary.Headline(), len(summary.PerRank)))
	}
	want := []string{
		`hangs peer-lost [node1] "-wd:timeout 30" ""; cause=peer-lost culprit=1, 2 journals`,
		`hangs peer-lost [node1] "-wd:journal off" ""; cause=peer-lost culprit=1, 0 journals`,
		`hangs obcount [] "-gex:obcount 1 -gex:reclaim 0" "-gex:obcount 2"; cause=obcount culprit=0,1,2, 3 journals`,
	}
	if !slices.Equal(got, want) || ListingOf("", entries).Exclude != "node1" {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	testenv.Check(t, s.Add(lost(1)))
	if jobs := listed(t, s); len(jobs) != len(want)+1 {
		t.Errorf("after one more job it lists %v", jobs)
	}
}
