package journal

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// writerEnv names a folder. If it is set, the test binary acts as a rank that writes there until it is killed.
const writerEnv = "SLUICE_TEST_WRITER"

func TestMain(m *testing.M) {
	folder := os.Getenv(writerEnv)
	if folder == "" {
		os.Exit(m.Run())
	}
	rank, _ := strconv.Atoi(os.Args[1])
	w, u := NewWriter(folder, identity("a", rank)), largeUpdate(0)
	for written, batch := 0, u.Slow[0]; ; written++ {
		fmt.Println(written)
		u.State.Slow, batch[0].Number = uint64(written+1), uint64(written+1)
		u.Slow = map[int][]Operation{written + 1: batch}
		if err := w.Write(u); err != nil {
			panic(err)
		}
	}
}

func identity(job string, rank int) Identity {
	return Identity{Job: job, Rank: rank, Ranks: 64, Began: time.Now().UTC()}
}

// largeUpdate returns an update that does not compress below about 40 KiB. Its state and its batch of slow operations
// both carry the number.
func largeUpdate(number int) Update {
	var noise strings.Builder
	for noise.Len() < 60<<10 {
		noise.WriteString(rand.Text())
	}
	return Update{
		State: &State{Slow: uint64(number)},
		Slow:  map[int][]Operation{number: {{Number: uint64(number), Label: noise.String()}}},
	}
}

func record(t *testing.T, folder string, id Identity) {
	t.Helper()
	testenv.Check(t, NewWriter(folder, id).Write(largeUpdate(1)))
}

// files returns the size and time of every file under a folder, and their total disk space.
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

func TestRecordIsReadBackWhileItsWriterLives(t *testing.T) {
	folder := Folder(t.TempDir(), "a")
	want := RankRecord{
		Identity: identity("a", 5), State: State{At: 3, Traffic: []Flow{{Src: 5, Dst: 6, Bytes: 7}}},
		Verdict: &Verdict{At: 2, Report: &watchdog.Report{Cause: watchdog.OBCount, Culprits: []int{5}}},
		History: []Sample{{At: 1, Started: 2}}, Latest: []Operation{{Kind: "task"}}, Slow: []Operation{{Number: 1}, {Number: 2}},
	}
	w := NewWriter(folder, want.Identity)
	testenv.Check(t, w.Write(Update{State: &State{At: 1}, History: want.History, Latest: want.Latest, Slow: map[int][]Operation{9: want.Slow[:1]}}))
	testenv.Check(t, w.Write(Update{State: &want.State, Verdict: want.Verdict, Report: want.Verdict.Report, Slow: map[int][]Operation{10: want.Slow[1:]}}))

	before, _ := files(folder)
	r, err := Read(folder)
	testenv.Check(t, err)
	if !reflect.DeepEqual(r.RankRecords, []RankRecord{want}) || r.Verdict.Report.Cause != watchdog.OBCount {
		t.Errorf("read %+v, %v; want %+v", r.RankRecords, r.Unread, want)
	}
	if after, _ := files(folder); !maps.Equal(before, after) {
		t.Errorf("reading changed the files from %v to %v", before, after)
	}
}

func TestJournalStaysUnderItsCapAndCanBeReadMeanwhile(t *testing.T) {
	testenv.SkipUnderRace(t)
	const updates = 150
	folder := Folder(t.TempDir(), "a")
	w := NewWriter(folder, identity("a", 0))
	testenv.Check(t, w.Write(largeUpdate(0)))
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for number := 1; number <= updates; number++ {
			if err := w.Write(largeUpdate(number)); err != nil {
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
		testenv.Check(t, err)
		if len(r.RankRecords) != 1 || len(r.Damaged) > 0 {
			t.Fatal(r.Unread, r.Damaged)
		}
		a := r.RankRecords[0]
		last = a.State.Slow
		if a.Slow[len(a.Slow)-1].Number != last || last == updates && (len(a.Slow) < 20 || len(a.Slow) > 60) {
			t.Errorf("update %d has %d slow operations, up to %d", last, len(a.Slow), a.Slow[len(a.Slow)-1].Number)
		}
	}
}

// The writers die as they create their files, append to them, and replace them.
func TestKillsAtRandomMomentsLoseNothingThatWasWritten(t *testing.T) {
	testenv.SkipUnderRace(t)
	const ranks = 20
	folder, written := Folder(t.TempDir(), "a"), make([]int, ranks)
	self, err := os.Executable()
	testenv.Check(t, err)
	for rank := range ranks {
		writer := exec.CommandContext(t.Context(), self, strconv.Itoa(rank))
		writer.Env, writer.Stderr = append(os.Environ(), writerEnv+"="+folder), os.Stderr
		counts, err := writer.StdoutPipe()
		testenv.Check(t, err)
		testenv.Check(t, writer.Start())
		// The file is full after about 50 updates.
		last := []int{0, 1 + mathrand.IntN(10), 48 + mathrand.IntN(6)}[rank%3]
		for lines := bufio.NewScanner(counts); lines.Scan(); {
			written[rank], err = strconv.Atoi(lines.Text())
			testenv.Check(t, err)
			if written[rank] == last {
				time.AfterFunc(mathrand.N(3*time.Millisecond), func() { _ = writer.Process.Kill() })
			}
		}
		if err := writer.Wait(); writer.ProcessState.Exited() {
			t.Fatalf("rank %d ended by itself: %v", rank, err)
		}
	}
	r, err := Read(folder)
	testenv.Check(t, err)
	if len(r.Damaged) > 0 {
		t.Errorf("the journals of ranks %v are damaged", r.Damaged)
	}
	for rank, err := range r.Unread {
		if !errors.Is(err, errUnwritten) && !errors.Is(err, errNoAbout) {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
	for rank, updates := range written {
		if a := r.Of(rank); updates > 0 && (a == nil || int(a.State.Slow) < updates || a.Slow[len(a.Slow)-1].Number != a.State.Slow) {
			t.Errorf("rank %d wrote %d updates, and lacks some: %v", rank, updates, r.Unread[rank])
		}
	}
}

func TestLatestJobIsFoundFirst(t *testing.T) {
	parent := t.TempDir()
	testenv.Check(t, os.Mkdir(RankFolder(parent, 0), 0o700))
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
