package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// printTable prints each row as soon as it is measured. One that fails does not stop
// the rest. A missed target is no failure.
func printTable(ctx context.Context, w io.Writer, c contest, rows []row) (failure error) {
	fmt.Fprintln(w, "| Work | Sluice | Against | Its best | Ratio | Target |\n|---|--:|---|--:|--:|---|")
	for _, r := range rows {
		rules := c
		rules.duration *= time.Duration(max(r.longer, 1))
		results, err := rules.measure(ctx, r.sluice, r.peers)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			note("%s: %v", r.name, err)
			fmt.Fprintf(w, "| %s | failed | | | | |\n", r.work)
			failure = errReported
		default:
			fmt.Fprintln(w, r.format(results[0], results[1]))
		}
	}
	return failure
}

func (r row) format(ours, peer result) string {
	// Rounded down, so that a miss never looks like its target.
	ratio := math.Floor(ours.median()/peer.median()*100+1e-9) / 100
	verdict := "none"
	if r.target > 0 {
		verdict = fmt.Sprintf("%v×, met", r.target)
	}
	if ratio < r.target {
		verdict = fmt.Sprintf("%v×, **missed**", r.target)
	}
	return fmt.Sprintf("| %s | %s | %s (%s) | %s | %.2f× | %s |",
		r.work, ours.format(r.bytes), peer.who, peer.setting, peer.format(r.bytes), ratio, verdict)
}

// format gives the median and the spread: as a bandwidth, if an operation's bytes are given.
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

func formatSize(bytes int) string {
	switch {
	case bytes%mib == 0:
		return fmt.Sprint(bytes/mib, " MiB")
	case bytes%kib == 0:
		return fmt.Sprint(bytes/kib, " KiB")
	case bytes >= 1000:
		return fmt.Sprintf("%d,%03d B", bytes/1000, bytes%1000)
	}
	return fmt.Sprint(bytes, " B")
}
