// Package bench has the measurements behind "sluice bench". They use only what any
// application can, and check the data that they move. trial.go has the steps that all take.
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

// A Measurement gives one row of a table, or one line of JSON.
type Measurement interface {
	// Header heads the table.
	Header() string
	// BytesPerRank is the memory that it needs, as a float so that it cannot overflow.
	BytesPerRank(ranks int) float64
	// Run is collective.
	Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error)
}

// A Result is also encoded as JSON.
type Result interface {
	// Text returns its lines of the table.
	Text() string
}

// A Rate is what every benchmark reports: the mean of the ranks that send.
type Rate struct {
	Ranks          int     `json:"ranks"`
	Size           int     `json:"size"`
	Window         int     `json:"window"`
	OpsPerSecond   float64 `json:"ops_per_s"`
	BytesPerSecond float64 `json:"bytes_per_s"`
	// Path joins the senders' paths with "+" if they differ. Tasks have none.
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

// rateHeader heads the rows of [Rate.Text], given the name of one operation and of
// several.
func rateHeader(op, ops string) string {
	return fmt.Sprintf("%10s %7s %12s %12s %12s  %s\n", "size", "window", "us/"+op, ops+"/s", "MB/s", "path")
}

// Text implements [Result].
func (r Rate) Text() string {
	return fmt.Sprintf("%10s %7d %12.3f %12.0f %12.1f  %s\n",
		format.Bytes(int64(r.Size)), r.Window, 1e6/r.OpsPerSecond, r.OpsPerSecond, r.BytesPerSecond/1e6, r.Path)
}
