// Package journal defines the data that a rank's flight recorder saves. It writes and reads that data, and diagnoses
// a job from it. docs/recorder.md describes the files:
//
//	sluice-JOB/report.json              the latest verdict
//	sluice-JOB/rank-R/about.json        the format and the rank's identity
//	sluice-JOB/rank-R/records.jsonl.gz  the rank's data, as keys and values
//
// The stages are:
//
//  1. Package recorder fills in a rank's record (record.go), and a [Writer] saves it (writer.go, format2.go).
//  2. The sluice command finds a job's folder and reads its journals (read.go, readrank.go), in every format that a
//     release has written (format1.go, format2.go).
//  3. [Job.Diagnose] turns the ranks' records into a watchdog report (diagnose.go, warnings.go). "sluice status"
//     does the same with records that it gets from the running ranks.
//
// The JSON of the types in record.go, and of the watchdog's types within them, is the journal's format. A field may
// be added. Any other change needs a new format, and a reader for the old one.
//
// A [RankRecord] is all of one rank's data. In the files it is split into [Records], each of which is one key and its
// value. Times are nanoseconds since the rank's [Identity.Began]. Ranks leave Init together, so times can be compared
// between hosts whose clocks differ.
package journal

import (
	"fmt"
	"path/filepath"
)

// Format is the version of the files' format, which docs/recorder.md describes.
const Format = 2

// The names of the files and folders.
const (
	JobPrefix   = "sluice-"
	RankPrefix  = "rank-"
	AboutFile   = "about.json"
	RecordsFile = "records.jsonl.gz"
	ReportFile  = "report.json"
)

// The keys of the records.
const (
	KeyState   = "state"
	KeyVerdict = "verdict"
	KeyHistory = "history"
	KeyLatest  = "latest"
	// SlowPrefix is followed by the number of a batch, so that the keys sort by age.
	SlowPrefix = "slow/"
)

// About is the content of an [AboutFile].
type About struct {
	Format int `json:"format"`
	Identity
}

// Folder returns the folder of a job's journals, under parent.
func Folder(parent, job string) string { return filepath.Join(parent, JobPrefix+job) }

// RankFolder returns the folder of a rank's journal, under its job's folder.
func RankFolder(folder string, rank int) string {
	return filepath.Join(folder, fmt.Sprint(RankPrefix, rank))
}
