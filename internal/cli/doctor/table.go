package doctor

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/base/format"
)

const (
	nameFormat = "%-27s "
	rowFormat  = nameFormat + "%-17s %-11s %8s %13s %6s  %s\n"
)

func tableHead(copyBytes int) string {
	return "\n" + fmt.Sprintf(rowFormat, "copies of "+format.Bytes(int64(copyBytes)), "between", "path", "GB/s", "baseline GB/s", "ratio", "baseline")
}

func gigabytes(bytesPerSecond float64) string { return fmt.Sprintf("%.2f", bytesPerSecond/1e9) }

func (c *Check) text() string {
	between := strings.ReplaceAll(c.From+" -> "+c.To, "rank ", "")
	switch {
	case c.Status == Skipped:
		return fmt.Sprintf(nameFormat+"skipped: %s\n", c.Name, c.Reason)
	case c.Status == Failed && c.From == "":
		return fmt.Sprintf(nameFormat+"FAILED: %s\n", c.Name, c.Reason)
	case c.From == "":
		return fmt.Sprintf(nameFormat+"verified: %s\n", c.Name, strings.Join(c.Notes, "; "))
	case c.Status == Failed:
		return fmt.Sprintf(nameFormat+"%-17s FAILED: %s\n", c.Name, between, c.Reason)
	}
	speed, ratio, name := "-", "-", "-"
	if c.Ratio != 0 {
		speed, ratio, name = gigabytes(c.Baseline.BytesPerSecond), fmt.Sprintf("%.2f", c.Ratio), c.Baseline.Name
	}
	text := fmt.Sprintf(rowFormat, c.Name, between, c.Path, gigabytes(c.BytesPerSecond), speed, ratio, name)
	if len(c.Stages) > 0 {
		var stages []string
		for _, stage := range c.Stages {
			stages = append(stages, stage.Name+" "+gigabytes(stage.BytesPerSecond))
		}
		text += "  stages: " + strings.Join(stages, ", ") + "\n"
	}
	for _, note := range c.Notes {
		text += "  " + note + "\n"
	}
	return text
}

func (r *Report) count(status Status) (n int) {
	for _, c := range r.Checks {
		if c.Status == status {
			n++
		}
	}
	return n
}

func (r *Report) tableFoot() string {
	return fmt.Sprintf("\n%d verified, %d failed, %d skipped\n", r.count(Verified), r.count(Failed), r.count(Skipped))
}
