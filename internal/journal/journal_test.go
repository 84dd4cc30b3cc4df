package journal

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/account"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/watchdog"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func identity(job string, rank int) account.Identity {
	return account.Identity{Job: job, Rank: rank, Ranks: 64, Began: time.Now().UTC()}
}

func newWriter(t *testing.T, folder string, id account.Identity) *Writer {
	t.Helper()
	w, err := NewWriter(folder, id)
	check(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w
}

// bulky returns an update that does not compress below about 40 KiB. Its state and its
// batch of slow operations both carry a number.
func bulky(number int) Update {
	var noise strings.Builder
	for noise.Len() < 60<<10 {
		noise.WriteString(rand.Text())
	}
	return Update{
		State: &account.State{Slow: uint64(number)},
		Slow:  map[int][]account.Operation{number: {{Number: uint64(number), Label: noise.String()}}},
	}
}

func skipUnderRace(t *testing.T) {
	t.Helper()
	if testenv.Race {
		t.Skip("the race detector makes compressing megabytes take minutes")
	}
}

func record(t *testing.T, folder string, id account.Identity) {
	t.Helper()
	w := newWriter(t, folder, id)
	check(t, w.Write(bulky(1)))
	check(t, w.Close())
}

// files describes all that is in a folder, and adds up its blocks.
func files(folder string) (described map[string]string, bytes int64) {
	described = map[string]string{}
	_ = filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
		if err == nil { // A writer may have removed it.
			described[path] = fmt.Sprint(info.Size(), info.ModTime())
			bytes += 512 * info.Sys().(*syscall.Stat_t).Blocks
		}
		return nil
	})
	return described, bytes
}

func TestAccountComesBackWhileItsWriterLives(t *testing.T) {
	folder := Folder(t.TempDir(), "a")
	want := account.Account{
		Identity: identity("a", 5), State: account.State{At: 3, Traffic: []account.Flow{{Src: 5, Dst: 6, Bytes: 7}}},
		Verdict: &account.Verdict{At: 2, Report: &watchdog.Report{Cause: watchdog.OBCount, Culprits: []int{5}}},
		History: []account.Sample{{At: 1, Started: 2}}, Latest: []account.Operation{{Kind: "task"}}, Slow: []account.Operation{{Number: 1}, {Number: 2}},
	}
	w := newWriter(t, folder, want.Identity)
	check(t, w.Write(Update{State: &account.State{At: 1}, History: want.History, Latest: want.Latest, Slow: map[int][]account.Operation{9: want.Slow[:1]}}))
	check(t, w.Write(Update{State: &want.State, Verdict: want.Verdict, Report: want.Verdict.Report, Slow: map[int][]account.Operation{10: want.Slow[1:]}}))

	before, _ := files(folder)
	r, err := Read(folder)
	check(t, err)
	if !reflect.DeepEqual(r.Accounts, []account.Account{want}) || r.Verdict.Report.Cause != watchdog.OBCount {
		t.Errorf("read %+v, %v; want %+v", r.Accounts, r.Unread, want)
	}
	if after, _ := files(folder); !maps.Equal(before, after) {
		t.Errorf("reading changed the files from %v to %v", before, after)
	}
}

func TestJournalStaysUnderItsCapAndCanBeReadMeanwhile(t *testing.T) {
	skipUnderRace(t)
	const updates = 150
	folder := Folder(t.TempDir(), "a")
	w := newWriter(t, folder, identity("a", 0))
	check(t, w.Write(bulky(0)))
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for number := 1; number <= updates; number++ {
			if err := w.Write(bulky(number)); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for last := uint64(0); last < updates && !t.Failed(); {
		if _, bytes := files(folder); bytes > CapBytes {
			t.Errorf("the journal takes %d B", bytes)
		}
		r, err := Read(folder)
		if check(t, err); len(r.Accounts) != 1 {
			t.Fatal(r.Unread)
		}
		a := r.Accounts[0]
		if last = a.State.Slow; a.Slow[len(a.Slow)-1].Number != last || last == updates && (len(a.Slow) < 20 || len(a.Slow) > 60) {
			t.Errorf("update %d has %d slow operations, up to %d", last, len(a.Slow), a.Slow[len(a.Slow)-1].Number)
		}
	}
}

// A pipe among the old store's files holds the reader until the new store is there.
func TestStoreThatIsRemovedAsItIsReadGivesWayToTheNext(t *testing.T) {
	folder := Folder(t.TempDir(), "a")
	record(t, folder, identity("a", 0))
	rank := rankFolder(folder, 0)
	old, next, pipe := filepath.Join(rank, "1"), filepath.Join(rank, "next"), filepath.Join(rank, "1", "1.mem")
	check(t, errors.Join(os.Rename(old, next), os.Mkdir(old, 0o700), syscall.Mkfifo(pipe, 0o600)))
	renewed := make(chan error, 1)
	go func() {
		held, err := os.OpenFile(pipe, os.O_WRONLY, 0)
		renewed <- errors.Join(err, os.Remove(pipe), os.Rename(next, filepath.Join(rank, "2")), held.Close())
	}()
	r, err := Read(folder)
	if check(t, errors.Join(err, <-renewed)); len(r.Accounts) != 1 {
		t.Error(r.Unread)
	}
}

// The helpers die as they start, write, and change generations.
func TestKillsAtRandomMomentsLoseNothingThatWasWritten(t *testing.T) {
	skipUnderRace(t)
	const ranks = 18
	folder, written := Folder(t.TempDir(), "a"), make([]int, ranks)
	var writing sync.WaitGroup
	for rank := range ranks {
		w := newWriter(t, folder, identity("a", rank))
		// The first generation is full after about 50 updates.
		last, delay := []int{0, 1, 48 + mathrand.IntN(6)}[rank%3], mathrand.N(20*time.Millisecond)
		writing.Go(func() {
			for {
				if written[rank] == last {
					time.AfterFunc(delay, func() { _ = w.helper.cmd.Process.Kill() })
				}
				if w.Write(bulky(written[rank]+1)) != nil {
					return
				}
				written[rank]++
			}
		})
	}
	writing.Wait()
	r, err := Read(folder)
	check(t, err)
	for rank, updates := range written {
		if a := r.Of(rank); updates > 0 && (a == nil || int(a.State.Slow) < updates || a.Slow[len(a.Slow)-1].Number != a.State.Slow) {
			t.Errorf("rank %d wrote %d updates, and lacks some: %v", rank, updates, r.Unread[rank])
		}
		if err := r.Unread[rank]; err != nil && err != errUnwritten { //nolint:errorlint // Nothing may be joined to it.
			t.Errorf("rank %d: %v", rank, err)
		}
	}
}

func TestBadJournalsAreLeftOutAndSaidWhy(t *testing.T) {
	folder := Folder(t.TempDir(), "a")
	overwrite := func(pattern, with string) func(string) {
		return func(rank string) {
			paths, _ := filepath.Glob(filepath.Join(rank, pattern))
			check(t, os.WriteFile(paths[0], []byte(with), 0o600))
		}
	}
	garbage := strings.Repeat("garbage", 100)
	faults := []struct {
		cause func(rank string)
		want  string
	}{
		{overwrite(aboutFile, "{"), "about.json is damaged"},
		{overwrite(aboutFile, `{"format":1,"job":"b","rank":2,"ranks":64}`), "another job, b"},
		{overwrite(aboutFile, `{"format":1,"job":"a","rank":9,"ranks":64}`), "rank 9's"},
		{overwrite(aboutFile, `{"format":1,"job":"a","rank":4,"ranks":99999999999}`), "about.json is damaged"},
		{overwrite("1/MANIFEST", garbage), "magic"},
		{overwrite("1/*.sst", garbage), ""},
		{overwrite("1/*.vlog", garbage), ""},
		{func(rank string) { check(t, os.RemoveAll(filepath.Join(rank, "1"))) }, "before its first record"},
	}
	record(t, folder, identity("a", 0))
	for i, fault := range faults {
		record(t, folder, identity("a", 1+i))
		fault.cause(rankFolder(folder, 1+i))
	}
	r, err := Read(folder)
	if check(t, err); len(r.Accounts) != 1 {
		t.Errorf("read %d journals, want the one that is whole", len(r.Accounts))
	}
	for i, fault := range faults {
		if err := r.Unread[1+i]; err == nil || !strings.Contains(err.Error(), fault.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("rank %d: got %v, want one line with %q", 1+i, err, fault.want)
		}
	}

	overwrite(aboutFile, `{"format":2,"job":{}}`)(rankFolder(folder, 0))
	if _, err := Read(folder); err == nil || !strings.Contains(err.Error(), "has format 2") {
		t.Errorf("a later format gave %v", err)
	}
}

// spoil changes a byte of the one file of a rank's first store that matches.
func spoil(t *testing.T, rank, pattern string, at func(content []byte) int) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(rank, "1", pattern))
	content, err := os.ReadFile(paths[0])
	check(t, err)
	content[at(content)] ^= 1
	check(t, os.WriteFile(paths[0], content, 0o600))
}

func TestBadByteCostsOnlyWhatCameAfterIt(t *testing.T) {
	folder, scratch := Folder(t.TempDir(), "a"), t.TempDir()
	for rank := range 3 {
		w := newWriter(t, folder, identity("a", rank))
		check(t, errors.Join(w.Write(bulky(1)), w.Write(bulky(2)), w.Write(bulky(3)), w.Close()))
	}
	check(t, os.WriteFile(filepath.Join(rankFolder(folder, 0), aboutFile), []byte(`{"format":1,"job":"b","rank":1,"ranks":2}`), 0o600))
	spoil(t, rankFolder(folder, 1), "*.vlog", func(values []byte) int { return len(values) / 2 })
	spoil(t, rankFolder(folder, 2), "*.sst", func(table []byte) int { return strings.Index(string(table), "ate") })

	t.Setenv("TMPDIR", scratch)
	r, err := Read(folder)
	if check(t, err); len(r.Accounts) != 1 || !reflect.DeepEqual(r.Damaged, []int{1}) {
		t.Fatalf("read %d journals, with %v damaged; unread: %v", len(r.Accounts), r.Damaged, r.Unread)
	}
	if a := r.Of(1); len(a.Slow) != 1 || a.Slow[0].Number != 1 || a.State.Slow == 0 || a.State.Slow == 3 {
		t.Errorf("rank 1 has the state of update %d, and %d slow operations", a.State.Slow, len(a.Slow))
	}
	if err := r.Unread[2]; err == nil || errors.Is(err, errUnwritten) {
		t.Errorf("a table with a changed key gave %v", err)
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("reading left %v", left)
	}
}

func TestReaderWhoseCallerHasGoneRemovesItsCopy(t *testing.T) {
	folder, scratch := Folder(t.TempDir(), "a"), t.TempDir()
	record(t, folder, identity("a", 0))
	h, err := startHelper(roleReader, rankFolder(folder, 0))
	check(t, err)
	check(t, errors.Join(h.answers.Close(), json.NewEncoder(h.orders).Encode([]byte(scratch)), h.end()))
	if _, err := os.Stat(scratch); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the copy is still there: %v", err)
	}
}

func TestLatestJobIsFoundFirst(t *testing.T) {
	parent := t.TempDir()
	check(t, os.Mkdir(rankFolder(parent, 0), 0o700))
	if _, err := Find(parent); err == nil {
		t.Error("an application's own rank-0 is taken for a journal")
	}
	earlier, later := identity("z", 0), identity("m", 3)
	later.Began = earlier.Began.Add(time.Second)
	record(t, Folder(parent, "m"), later)
	record(t, Folder(parent, "z"), earlier)
	for path, want := range map[string][]string{parent: {Folder(parent, "m"), Folder(parent, "z")}, Folder(parent, "z"): {Folder(parent, "z")}} {
		if got, err := Find(path); !reflect.DeepEqual(got, want) {
			t.Errorf("%s leads to %v, %v; want %v", path, got, err, want)
		}
	}
}
