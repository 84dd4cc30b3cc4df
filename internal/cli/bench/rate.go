package bench

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job/flags"
)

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
		flags.FormatSize(int64(r.Size)), r.Window, 1e6/r.OpsPerSecond, r.OpsPerSecond, r.BytesPerSecond/1e6, r.Path)
}
