// Package bench implements the measurements of "sluice bench". They use only the public API, and verify the data that
// they move. Each has a file: copy.go, face.go, fanout.go, signal.go, allreduce.go, broadcast.go, alltoall.go,
// task.go and pipeline.go (whose receiver is in inbox.go). They share these files:
//
//   - trial.go runs the steps of every measurement: prepare the data, time the sends, and verify what arrived.
//   - copypair.go submits windows of copies. A window is a group that is submitted together and then waited for.
//   - lockstep.go times operations of which every rank must run the same number.
//   - data.go allocates the regions and generates bytes for them, and floats.go generates float32.
package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/runtime"
)

// A Measurement produces one row of a table, or one line of JSON.
type Measurement interface {
	// Header returns the first line of the table.
	Header() string
	// BytesPerRank returns the memory that each rank needs. It is a float so that it cannot overflow.
	BytesPerRank(ranks int) float64
	// Run makes the measurement. It is collective.
	Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error)
}

// A Result is the outcome of a measurement. With -json, it is encoded as JSON.
type Result interface {
	// Text returns the result's lines of the table.
	Text() string
}

// A Rate is the part of the result that every benchmark has. Its rates are the mean over the ranks that send.
type Rate struct {
	Ranks          int     `json:"ranks"`
	Size           int     `json:"size"`
	Window         int     `json:"window"`
	OpsPerSecond   float64 `json:"ops_per_s"`
	BytesPerSecond float64 `json:"bytes_per_s"`
	// Path is the path that the copies took, or several joined by "+". It is empty for tasks.
	Path string `json:"path,omitempty"`
}

func newRate(samples []sample, size, window int) Rate {
	r := Rate{Ranks: len(samples), Size: size, Window: window}
	senders := slices.DeleteFunc(slices.Clone(samples), func(s sample) bool { return s.ops == 0 })
	var paths []string
	for _, s := range senders {
		r.OpsPerSecond += s.opsPerSecond / float64(len(senders))
		paths = append(paths, strings.Split(s.path, "+")...)
	}
	slices.Sort(paths)
	r.BytesPerSecond, r.Path = r.OpsPerSecond*float64(size), strings.Join(slices.Compact(paths), "+")
	return r
}

// rateHeader returns the header for the rows of [Rate.Text]. op and ops are the operation's singular and plural.
func rateHeader(op, ops string) string {
	return fmt.Sprintf("%10s %7s %12s %12s %12s  %s\n", "size", "window", "us/"+op, ops+"/s", "MB/s", "path")
}

// Text implements [Result].
func (r Rate) Text() string {
	return fmt.Sprintf("%10s %7d %12.3f %12.0f %12.1f  %s\n",
		format.Bytes(int64(r.Size)), r.Window, 1e6/r.OpsPerSecond, r.OpsPerSecond, r.BytesPerSecond/1e6, r.Path)
}
