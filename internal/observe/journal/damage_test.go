package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// edit changes the content of a file.
func edit(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	content, err := os.ReadFile(path)
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(path, change(content), 0o600))
}

func toCRLF(content []byte) []byte { return bytes.ReplaceAll(content, []byte("\n"), []byte("\r\n")) }

func TestBadJournalsAreSkippedWithAReason(t *testing.T) {
	folder := Folder(t.TempDir(), "a")
	const about, records = AboutFile, RecordsFile
	overwrite := func(name, with string) func(string) {
		return func(rank string) { testenv.Check(t, os.WriteFile(filepath.Join(rank, name), []byte(with), 0o600)) }
	}
	remove := func(name string) func(string) {
		return func(rank string) { testenv.Check(t, os.Remove(filepath.Join(rank, name))) }
	}
	faults := []struct {
		cause func(rank string)
		want  string
	}{
		{overwrite(about, "{"), "about.json is damaged"},
		{overwrite(about, `{"format":2,"job":"b","rank":2,"ranks":64}`), "another job, b"},
		{overwrite(about, `{"format":2,"job":"a","rank":9,"ranks":64}`), "rank 9's"},
		{overwrite(about, `{"format":2,"job":"a","rank":4,"ranks":99999999999}`), "about.json is damaged"},
		{overwrite(about, `{"format":1,"job":"a","rank":5,"ranks":64}`), "before its first record"},
		{overwrite(about, ""), "about.json is damaged"},
		{remove(about), "has no about.json"},
		{overwrite(records, ""), "damaged or cut short"},
		{overwrite(records, strings.Repeat("\x1f\x8b\x08garbage", 100)), "damaged or cut short"},
		{remove(records), "before its first record"},
		{func(rank string) {
			edit(t, filepath.Join(rank, about), toCRLF)
			edit(t, filepath.Join(rank, records), toCRLF)
		}, "copy it again in binary mode"},
	}
	// A tool that converts only text files does no harm.
	record(t, folder, identity("a", 0))
	edit(t, filepath.Join(RankFolder(folder, 0), about), toCRLF)
	for i, fault := range faults {
		record(t, folder, identity("a", 1+i))
		fault.cause(RankFolder(folder, 1+i))
	}
	r, err := Read(folder)
	testenv.Check(t, err)
	if len(r.RankRecords) != 1 {
		t.Errorf("read %d journals, want the one that is whole", len(r.RankRecords))
	}
	for i, fault := range faults {
		if err := r.Unread[1+i]; err == nil || !strings.Contains(err.Error(), fault.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("rank %d: got %v, want one line with %q", 1+i, err, fault.want)
		}
	}

	overwrite(about, `{"format":3,"job":{}}`)(RankFolder(folder, 0))
	if _, err := Read(folder); err == nil || !strings.Contains(err.Error(), "has format 3") {
		t.Errorf("a later format gave %v", err)
	}
}

// twoUpdates returns the content of a RecordsFile after each of two small updates.
func twoUpdates(t *testing.T) (first, second []byte) {
	t.Helper()
	folder := t.TempDir()
	w := NewWriter(folder, identity("a", 0))
	var contents [2][]byte
	for i := range contents {
		testenv.Check(t, w.Write(Update{State: &State{Slow: uint64(i + 1)}, Slow: map[int][]Operation{i: {{Kind: "copy"}}}}))
		var err error
		contents[i], err = os.ReadFile(filepath.Join(RankFolder(folder, 0), RecordsFile))
		testenv.Check(t, err)
	}
	return contents[0], contents[1]
}

// parse returns the number of the update that the state is from, and how many batches there are.
func parse(t *testing.T, content []byte) (update, batches int, damaged bool) {
	t.Helper()
	var a RankRecord
	found, damaged := ParseRecords(content)
	testenv.Check(t, decode(found, &a))
	return int(a.State.Slow), len(a.Slow), damaged
}

func TestInterruptedUpdateIsNotDamage(t *testing.T) {
	first, second := twoUpdates(t)
	for end := len(first); end <= len(second); end++ {
		if update, batches, damaged := parse(t, slices.Concat(first, second[len(first):end])); update != 1 || batches != 1 || damaged {
			t.Fatalf("killed at byte %d: update %d, %d batches, damaged %t", end, update, batches, damaged)
		}
	}
}

func TestTruncationIsDetectedAndKeepsEarlierRecords(t *testing.T) {
	first, second := twoUpdates(t)
	for end := range len(second) {
		if update, batches, damaged := parse(t, second[:end]); !damaged || end >= len(first) && (update == 0 || batches != 1) {
			t.Fatalf("cut at byte %d: update %d, %d batches, damaged %t", end, update, batches, damaged)
		}
	}
}

func TestBadByteCostsOnlyItsRecord(t *testing.T) {
	_, whole := twoUpdates(t)
	for at := range whole {
		content := slices.Clone(whole)
		content[at] ^= 0x10
		// Some bits of a gzip member are unused, so changing one may do no damage.
		if update, batches, damaged := parse(t, content); update+batches < 3 || update+batches == 3 && !damaged {
			t.Fatalf("byte %d is bad: update %d, %d batches, damaged %t", at, update, batches, damaged)
		}
	}
}
