package journal

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// fixture unpacks the journals that examples/hangs wrote in a format. Rank 1 of 3 was stopped, continued, stopped
// again, and killed. Never regenerate a fixture.
func fixture(t *testing.T, format int) (folder string) {
	t.Helper()
	archive, err := zip.OpenReader(fmt.Sprintf("testdata/format%d.zip", format))
	testenv.Check(t, err)
	parent := t.TempDir()
	testenv.Check(t, os.CopyFS(parent, archive))
	testenv.Check(t, archive.Close())
	folders, err := Find(parent)
	testenv.Check(t, err)
	return folders[0]
}

func TestEveryFormatIsStillRead(t *testing.T) {
	if Format != 2 {
		t.Error("add a fixture of the new format, keep the others, and describe it in docs/recorder.md")
	}
	for format := 1; format <= Format; format++ {
		t.Run(fmt.Sprint(format), func(t *testing.T) {
			folder := fixture(t, format)
			checkStoppedRank(t, folder)
			checkEveryFieldKnown(t, format, RankFolder(folder, 0))
		})
	}
}

func checkStoppedRank(t *testing.T, folder string) {
	t.Helper()
	r, err := Read(folder)
	testenv.Check(t, err)
	if len(r.RankRecords) != 3 || r.Identity.Program != "hangs" || len(r.Damaged) > 0 {
		t.Fatalf("read %d ranks of %q; unread: %v; damaged: %v", len(r.RankRecords), r.Identity.Program, r.Unread, r.Damaged)
	}
	if d := r.Diagnose(0); d.Basis != ByVerdict || d.Headline() != "cause=peer-stalled culprit=1" {
		t.Errorf("%s by %s", d.Headline(), d.Basis)
	}
	watcher := r.Of(0)
	if i := watcher.State.Incidents; len(i) != 3 || i[0].Cleared == 0 || i[1].Cleared != 0 || i[2].Finding.Cause != watchdog.PeerStalled || i[2].Finding.Warning {
		t.Errorf("want a warning that cleared, one that did not, and a verdict: %+v", i)
	}
	for _, a := range r.RankRecords {
		if len(a.History) < 10 || len(a.Latest) != 256 || len(a.Slow) == 0 || a.State.MovedBytes() != 7200*a.State.Paths["tcp"] || a.State.Closed == (a.Identity.Rank == 1) {
			t.Errorf("rank %d has %d samples, %d and %d operations, and %+v", a.Identity.Rank, len(a.History), len(a.Latest), len(a.Slow), a.State)
		}
	}
}

// checkEveryFieldKnown fails if a stored field has been renamed or removed, which would otherwise read as zero.
func checkEveryFieldKnown(t *testing.T, format int, rank string) {
	t.Helper()
	found, _, err := readRecords(format, rank)
	testenv.Check(t, err)
	found["identity"], err = os.ReadFile(filepath.Join(rank, AboutFile))
	testenv.Check(t, err)
	for key, value := range found {
		var into struct {
			RankRecord
			Identity About `json:"identity"`
		}
		field, _, _ := strings.Cut(key, "/")
		text, err := json.Marshal(Records{field: value})
		testenv.Check(t, err)
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		if err := strict.Decode(&into); err != nil {
			t.Errorf("record %q: %v", key, err)
		}
	}
}

func TestFormatOneGivesTheRecordsThatBadgerFinds(t *testing.T) {
	const digestByBadger = "c954188d751be5f9b5309f16e6ab4c74f1ecac7c0c257deb27bc73c146461dc4" // With v4.9.6.
	folder, digest := fixture(t, 1), sha256.New()
	for rank := range 3 {
		found, _, err := readFormat1(RankFolder(folder, rank))
		testenv.Check(t, err)
		testenv.Check(t, json.NewEncoder(digest).Encode(found))
	}
	if got := fmt.Sprintf("%x", digest.Sum(nil)); got != digestByBadger {
		t.Errorf("the records have the digest %s", got)
	}
}
