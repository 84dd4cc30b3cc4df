package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// printTable prints each row as soon as it is measured. If a row fails, the other rows are still measured.
func printTable(ctx context.Context, w io.Writer, c comparison, rows []row) (failure error) {
	fmt.Fprintln(w, "| Work | Sluice | Baseline (setting) | Baseline's speed | Ratio |\n|---|--:|---|--:|--:|")
	for _, r := range rows {
		plan := c
		plan.duration *= time.Duration(max(r.timeFactor, 1))
		results, err := plan.measure(ctx, r.sluice, r.baselines)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			note("%s: %v", r.name, err)
			fmt.Fprintf(w, "| %s | failed | | | |\n", r.work)
			failure = errReported
		default:
			fmt.Fprintln(w, r.format(results[0], results[1]))
		}
	}
	return failure
}

func (r row) format(ours, baseline result) string {
	// Round down, so that the ratio never overstates Sluice's speed.
	ratio := math.Floor(ours.median()/baseline.median()*100+1e-9) / 100
	return fmt.Sprintf("| %s | %s | %s (%s) | %s | %.2f× |",
		r.work, ours.format(r.bytes), baseline.who, baseline.setting, baseline.format(r.bytes), ratio)
}

// format returns the median rate and its range. If bytes is not 0, it returns them as a bandwidth.
func (r result) format(bytes int) string {
	scale, unit := 1.0, "/s"
	switch median := r.median(); {
	case median*float64(bytes) >= 1e9:
		scale, unit = float64(bytes)/1e9, " GB/s"
	case bytes > 0:
		scale, unit = float64(bytes)/1e6, " MB/s"
	case median >= 1e6:
		scale, unit = 1e-6, " M/s"
	case median >= 1e3:
		scale, unit = 1e-3, " k/s"
	}
	return fmt.Sprintf("%s%s (%s–%s)", threeDigits(r.median()*scale), unit, threeDigits(slices.Min(r.rates)*scale), threeDigits(slices.Max(r.rates)*scale))
}

func threeDigits(x float64) string {
	return fmt.Sprintf("%.*f", max(2-int(math.Floor(math.Log10(x))), 0), x)
}
