package history

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func segmentsOf(t *testing.T, s Store) []segment {
	t.Helper()
	segments, err := folder{path: s.Folder}.segments()
	testenv.Check(t, err)
	return segments
}

// diskBytes returns a folder's size, with sparse files at their full size. It ignores files that are removed meanwhile.
func diskBytes(path string) (total int64) {
	_ = filepath.WalkDir(path, func(name string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(name); err == nil {
			total += max(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*512)
		}
		return nil
	})
	return total
}

func TestOldestJobsMakeRoomUnderTheCap(t *testing.T) {
	const jobs, keptBytes = 9, 2 << 20
	s := newStore(t)
	s.capBytes = draftReserveBytes + keptBytes
	var peak int64
	var watcher sync.WaitGroup
	done := make(chan struct{})
	watcher.Go(func() {
		for tick := time.Tick(time.Millisecond); ; {
			peak = max(peak, diskBytes(s.Folder))
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	for n := range jobs {
		r := lost(n)
		r.RankRecords[0].Latest[0].Label = noise(400 << 10)
		testenv.Check(t, s.Add(r))
		if used := diskBytes(s.Folder); used > keptBytes {
			t.Errorf("%d jobs take %d B, want at most %d", n+1, used, keptBytes)
		}
	}
	close(done)
	watcher.Wait()
	if kept := listed(t, s); !slices.Equal(kept, []string{"00000006", "00000007", "00000008"}) || peak > s.capBytes {
		t.Errorf("it has kept %v, and took up to %d B of %d", kept, peak, s.capBytes)
	}
}

// A user may run sluice report again and again on a job that is still running.
func TestFilingOneJobOftenPushesNoOtherOut(t *testing.T) {
	s, running := newStore(t), lost(2)
	s.capBytes = draftReserveBytes + 2<<20
	testenv.Check(t, s.Add(lost(1)))
	running.RankRecords[0].Latest[0].Label = noise(600 << 10)
	for range 5 {
		running.RankRecords[0].State.At += time.Second
		testenv.Check(t, s.Add(running))
	}
	if jobs := listed(t, s); !slices.Equal(jobs, []string{"00000001", "00000002"}) {
		t.Errorf("the store lists %v", jobs)
	}
	if got, want := loaded(t, s, "00000002").RankRecords[0].State.At, running.RankRecords[0].State.At; got != want {
		t.Errorf("the running job is kept as at %v, want %v", got, want)
	}
}

func TestCommandsThatFinishTogetherAreAllFiled(t *testing.T) {
	const jobs = 12
	s := newStore(t)
	var commands sync.WaitGroup
	for n := range jobs {
		commands.Go(func() {
			// A reader among the writers sees at least what has been filed.
			err := s.Add(lost(n))
			filed, _, readErr := s.Load(fmt.Sprintf("%08x", n))
			if err := errors.Join(err, readErr); err != nil || filed == nil {
				t.Errorf("job %d is %v: %v", n, filed, err)
			}
		})
	}
	commands.Wait()
	if got := listed(t, s); len(got) != jobs || len(segmentsOf(t, s)) != 1 {
		t.Errorf("the store lists %v, in %d segments", got, len(segmentsOf(t, s)))
	}
}

func TestDamageLosesOnlyTheJobsThatItTouches(t *testing.T) {
	intact := newStore(t)
	testenv.Check(t, errors.Join(intact.Add(lost(1)), intact.Add(lost(2))))
	files, err := os.ReadDir(segmentsOf(t, intact)[0].path)
	testenv.Check(t, err)
	for _, file := range files {
		for name, damage := range map[string]func(path string, content []byte) error{
			"emptied": func(path string, _ []byte) error { return os.Truncate(path, 0) },
			"removed": func(path string, _ []byte) error { return os.Remove(path) },
			"changed": func(path string, content []byte) error {
				content[len(content)/2]++
				return os.WriteFile(path, content, 0o600)
			},
		} {
			s := newStore(t)
			testenv.Check(t, os.CopyFS(s.Folder, os.DirFS(intact.Folder)))
			damaged := segmentsOf(t, s)[0].path
			content, err := os.ReadFile(filepath.Join(damaged, file.Name()))
			testenv.Check(t, errors.Join(err, damage(filepath.Join(damaged, file.Name()), content), s.Add(lost(3))))
			want := 3
			if filepath.Ext(file.Name()) == ".vlog" {
				want = map[string]int{"emptied": 1, "removed": 1, "changed": 2}[name]
			}
			filed, entries, err := s.Load("00000001")
			if len(entries) != want || entries[want-1].Job != "00000003" || want == 3 && !reflect.DeepEqual(filed.Recording, lost(1)) {
				t.Errorf("%s %s: the store lists %v, and has %+v: %v", file.Name(), name, entries, filed, err)
			}
			testenv.WantError(t, err, "remove "+damaged)
		}
	}
}

func TestAnyBadByteInAValueLogCostsAtMostOneJob(t *testing.T) {
	s := newStore(t)
	testenv.Check(t, errors.Join(s.Add(lost(1)), s.Add(lost(2)), s.Add(lost(3))))
	only := segmentsOf(t, s)[0]
	want, err := only.read(func(string) bool { return true })
	log := filepath.Join(only.path, "000001.vlog")
	content, readErr := os.ReadFile(log)
	testenv.Check(t, errors.Join(err, readErr))
	for at := range content {
		content[at] ^= 0x81
		testenv.Check(t, os.WriteFile(log, content, 0o600))
		content[at] ^= 0x81
		got, err := only.read(func(string) bool { return true })
		whole := 0
		for job, r := range got {
			if reflect.DeepEqual(r, want[job]) {
				whole++
			}
		}
		if err == nil || whole < 2 || whole != len(got) {
			t.Fatalf("with byte %d changed, %d jobs are read and %d are whole: %v", at, len(got), whole, err)
		}
	}
}

func TestWriterThatWasKilledLeavesTheStoreWhole(t *testing.T) {
	s := newStore(t)
	testenv.Check(t, s.Add(lost(1)))
	// One writer was killed before it removed the segment that it had replaced, and another as it began its draft.
	first, spare, draft := segmentsOf(t, s)[0].path, t.TempDir(), filepath.Join(s.Folder, draftName)
	testenv.Check(t, errors.Join(os.CopyFS(spare, os.DirFS(first)), s.Add(lost(2)), os.CopyFS(first, os.DirFS(spare))))
	testenv.Check(t, errors.Join(os.Mkdir(draft, 0o700), os.WriteFile(filepath.Join(draft, "00001.mem"), nil, 0o600), s.Add(lost(3))))
	if jobs := listed(t, s); !slices.Equal(jobs, []string{"00000001", "00000002", "00000003"}) {
		t.Errorf("the store lists %v", jobs)
	}
}

func TestLockBlocksOnlyWriters(t *testing.T) {
	s := newStore(t)
	testenv.Check(t, s.Add(lost(1)))
	lock, err := unix.Open(filepath.Join(s.Folder, lockName), unix.O_RDWR|unix.O_CLOEXEC, 0)
	testenv.Check(t, errors.Join(err, unix.Flock(lock, unix.LOCK_EX)))
	loaded(t, s, "00000001")
	impatient := Store{Folder: s.Folder, timeout: 300 * time.Millisecond}
	testenv.WantError(t, impatient.Add(lost(2)), " for 300ms")

	// A writer reports what it waits for, and continues once the lock is free.
	var stalls []string
	writer := folder{path: s.Folder, capBytes: CapBytes, progress: func(stall string) {
		stalls = append(stalls, stall)
		if len(stalls) == 2 {
			testenv.Check(t, unix.Close(lock))
		}
	}}
	testenv.Check(t, writer.locked(writer.cleanUp))
	if want := []string{lockStall, lockStall, diskStall}; !slices.Equal(stalls, want) {
		t.Errorf("it waited for %q, want %q", stalls, want)
	}
}

func TestHungStoreTimesOut(t *testing.T) {
	s := Store{Folder: t.TempDir(), timeout: 100 * time.Millisecond}
	// Opening a pipe blocks, as on a disk that hangs.
	testenv.Check(t, unix.Mkfifo(filepath.Join(s.Folder, formatName), 0o600))
	_, err := s.List()
	testenv.WantError(t, err, diskStall)
	testenv.WantError(t, s.Add(lost(1)), diskStall)
}

func TestUnknownFormatIsRefusedAndLeftAlone(t *testing.T) {
	for text, want := range map[string]string{`{"format": 2}`: "it has format 2, and this sluice reads formats up to 1", "": "is damaged", "{}": "is damaged"} {
		s := Store{Folder: t.TempDir()}
		testenv.Check(t, os.WriteFile(filepath.Join(s.Folder, formatName), []byte(text), 0o600))
		_, err := s.List()
		testenv.WantError(t, err, want)
		testenv.WantError(t, s.Add(lost(1)), want)
		if files, _ := os.ReadDir(s.Folder); len(files) != 1 {
			t.Errorf("the folder now has %v", files)
		}
	}
}

func TestStoreIsPrivateAndIsMadeOnlyToFileAJob(t *testing.T) {
	s := newStore(t)
	top := filepath.Dir(s.Folder)
	if jobs := listed(t, s); len(jobs) > 0 || diskBytes(top) > 0 {
		t.Fatalf("reading found %v, or made a folder", jobs)
	}
	testenv.Check(t, s.Add(lost(1)))
	testenv.Check(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
}
