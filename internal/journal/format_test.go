package journal

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/account"
	"github.com/sluice/sluice/watchdog"
)

// The fixture is what format 1 made of examples/hangs: rank 1 of 3 was stopped, continued,
// stopped for good, and killed with its store open. It must never be made anew.
func TestFormatOneIsStillRead(t *testing.T) {
	if Format != 1 {
		t.Error("add a fixture of the new format, and keep this one")
	}
	archive, err := zip.OpenReader("testdata/format1.zip")
	check(t, err)
	parent := t.TempDir()
	check(t, os.CopyFS(parent, archive))
	check(t, archive.Close())
	folders, err := Find(parent)
	check(t, err)
	r, err := Read(folders[0])
	if check(t, err); len(r.Accounts) != 3 || r.Identity.Program != "hangs" {
		t.Fatalf("read %d ranks of %q; unread: %v", len(r.Accounts), r.Identity.Program, r.Unread)
	}
	if d := r.Diagnose(0); d.Basis != account.ByVerdict || d.Headline() != "cause=peer-stalled culprit=1" {
		t.Errorf("%s by %s", d.Headline(), d.Basis)
	}
	watcher := r.Of(0)
	if i := watcher.State.Incidents; len(i) != 3 || i[0].Cleared == 0 || i[1].Cleared != 0 || i[2].Finding.Cause != watchdog.PeerStalled || i[2].Finding.Warning {
		t.Errorf("want a warning that cleared, one that stood, and a verdict: %+v", i)
	}
	for _, a := range r.Accounts {
		if len(a.History) < 10 || len(a.Latest) != 256 || len(a.Slow) == 0 || a.State.MovedBytes() != 7200*a.State.Paths["tcp"] || a.State.Closed == (a.Identity.Rank == 1) {
			t.Errorf("rank %d has %d samples, %d and %d operations, and %+v", a.Identity.Rank, len(a.History), len(a.Latest), len(a.Slow), a.State)
		}
	}

	// A field that has been renamed or dropped would read as zero, unnoticed.
	read, err := readRecords(rankFolder(folders[0], 0))
	check(t, err)
	found := read.Records
	found["identity"], err = os.ReadFile(filepath.Join(rankFolder(folders[0], 0), aboutFile))
	check(t, err)
	for key, value := range found {
		var into struct {
			account.Account
			Identity about `json:"identity"`
		}
		field, _, _ := strings.Cut(key, "/")
		text, err := json.Marshal(records{field: value})
		check(t, err)
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		if err := strict.Decode(&into); err != nil {
			t.Errorf("record %q: %v", key, err)
		}
	}
}
