package main

import (
	"context"
	"fmt"
	"os"
)

// sweepSizes are those of the plot. Each has 64 copies in flight, or as many as fit in
// sweepWindowBytes.
var sweepSizes = []int{8, 128, 2 * kib, 16 * kib, 128 * kib, mib, 8 * mib, 64 * mib}

const sweepWindowBytes = 8 * mib

// A panel is the curves of one transport.
type panel struct {
	title  string
	curves []curve
}

// A curve has the median bytes a second at each of sweepSizes.
type curve struct {
	who            string
	bytesPerSecond []float64
}

// plotSweep also prints the figures, as a table.
func plotSweep(ctx context.Context, c contest, file string) error {
	fmt.Println("| Work | Sluice | Open MPI | UCX |\n|---|--:|--:|--:|")
	c.trials = 1 // A second would add a fifth to the time.
	var panels []panel
	for _, t := range []transport{tcp, shm} {
		p := panel{title: t.String(), curves: make([]curve, 3)}
		for _, bytes := range sweepSizes {
			w := copyWork{t, bytes, min(64, max(sweepWindowBytes/bytes, 1))}
			results, err := c.measure(ctx, w.sluice(), w.mpi(), w.ucx())
			if err != nil {
				return err
			}
			fmt.Printf("| %s |", w)
			for i, r := range results {
				p.curves[i] = curve{r.who, append(p.curves[i].bytesPerSecond, r.median()*float64(bytes))}
				fmt.Printf(" %s |", r.format(bytes))
			}
			fmt.Println()
		}
		panels = append(panels, p)
	}
	return os.WriteFile(file, drawPlot(sweepSizes, panels), 0o644)
}
