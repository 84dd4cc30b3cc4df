package journal

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/dgraph-io/badger/v4"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// writeStore has Badger write a store as format 1 did, with a transaction for each update.
// It returns the path of the value log.
func writeStore(t *testing.T, folder string, id Identity, name string, updates ...map[string]any) string {
	t.Helper()
	rank := RankFolder(folder, id.Rank)
	testenv.Check(t, os.MkdirAll(rank, 0o700))
	testenv.Check(t, format.WriteJSON(filepath.Join(rank, AboutFile), About{Format: 1, Identity: id}))
	db, err := badger.Open(badger.DefaultOptions(filepath.Join(rank, name)).WithLogger(nil).WithNumCompactors(0).
		WithMemTableSize(1 << 20).WithValueThreshold(64).WithValueLogFileSize(2 << 20))
	testenv.Check(t, err)
	for _, update := range updates {
		txn := db.NewTransaction(true)
		for key, value := range update {
			text, err := json.Marshal(value)
			testenv.Check(t, err)
			var zipped bytes.Buffer
			zipper, err := gzip.NewWriterLevel(&zipped, gzip.BestSpeed)
			testenv.Check(t, err)
			_, err = zipper.Write(text)
			testenv.Check(t, err)
			testenv.Check(t, zipper.Close())
			testenv.Check(t, txn.Set([]byte(key), zipped.Bytes()))
		}
		testenv.Check(t, txn.Commit())
	}
	testenv.Check(t, db.Close())
	return filepath.Join(rank, name, "000001"+valueLogSuffix)
}

func TestSmallestRecordsOfFormatOneAreInItsValueLog(t *testing.T) {
	folder := t.TempDir()
	want := RankRecord{
		Identity: identity("a", 0), History: []Sample{{}, {At: 1e8}},
		Latest: []Operation{{Kind: "copy"}}, Slow: []Operation{{Kind: "task"}},
	}
	writeStore(t, folder, want.Identity, "1", map[string]any{"state": want.State, "history": want.History, "latest": want.Latest, "slow/0": want.Slow})
	r, err := Read(folder)
	testenv.Check(t, err)
	if !reflect.DeepEqual(r.RankRecords, []RankRecord{want}) {
		t.Errorf("read %+v, %v; want %+v", r.RankRecords, r.Unread, want)
	}
}

func TestFormatOneThatWasKilledOrDamagedGivesWhatIsWhole(t *testing.T) {
	folder := t.TempDir()
	state := func(update uint64) map[string]any { return map[string]any{"state": State{Slow: update}} }
	threeUpdates := func(rank int) string {
		return writeStore(t, folder, identity("a", rank), "9", state(1), state(2), state(3))
	}
	// Ranks 0 and 1 were killed as they began their next store.
	threeUpdates(0)
	edit(t, writeStore(t, folder, identity("a", 0), "10"), func([]byte) []byte { return nil })
	threeUpdates(1)
	writeStore(t, folder, identity("a", 1), "10", state(4))
	edit(t, threeUpdates(2), func(log []byte) []byte { return log[:len(log)-1] })
	edit(t, threeUpdates(3), func(log []byte) []byte { log[len(log)/2] ^= 1; return log })
	edit(t, threeUpdates(4), func(log []byte) []byte { return bytes.Repeat([]byte{0xff}, len(log)) })

	r, err := Read(folder)
	testenv.Check(t, err)
	var updates []uint64
	for _, a := range r.RankRecords {
		updates = append(updates, a.State.Slow)
	}
	if !slices.Equal(updates, []uint64{3, 4, 2, 1}) || !slices.Equal(r.Damaged, []int{2, 3}) || !reflect.DeepEqual(r.Unread, map[int]error{4: errDamaged}) {
		t.Errorf("the states are from updates %v; damaged: %v; unread: %v", updates, r.Damaged, r.Unread)
	}
}
