package main

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/base/format"
)

// sweepSizes are the sizes on the plot's x axis. Each is measured with 64 copies in flight, or with as many as fit in
// sweepWindowBytes if that is fewer.
var sweepSizes = []int{8, 128, 2 * kib, 16 * kib, 128 * kib, mib, 8 * mib, 64 * mib}

const sweepWindowBytes = 8 * mib

// A panel holds the curves for one transport.
type panel struct {
	title  string
	curves []curve
}

// A curve has the median bytes a second at each of sweepSizes.
type curve struct {
	who            string
	bytesPerSecond []float64
}

// plotSweep measures every size, prints the figures as a table, and writes the plot to file.
func plotSweep(ctx context.Context, c comparison, file string) error {
	fmt.Println("| Work | Sluice | Open MPI | UCX |\n|---|--:|--:|--:|")
	c.trials = 1 // A second trial would add a fifth to the time.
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

// These are the plot's dimensions, in pixels.
const (
	panelWidth, panelHeight = 380, 300
	leftMargin, panelGap    = 76, 44
	topMargin, bottomMargin = 64, 52
)

// ink is a grey with enough contrast on white and on black, so that the plot needs no
// background.
const ink = "#7d8590"

// pens are the line styles of the curves, which differ in both colour and dashes.
var pens = []struct {
	color, dashes string
	width         float64
}{{"#2f81f7", "none", 3}, {"#d9730d", "7 4", 2}, {"#1a9f75", "2 4", 2}}

// A logAxis places values from low to high on the pixels from start to end.
type logAxis struct{ low, high, start, end float64 }

func (a logAxis) at(value float64) float64 {
	return a.start + (a.end-a.start)*math.Log(value/a.low)/math.Log(a.high/a.low)
}

// decades returns the powers of ten that enclose every curve.
func decades(panels []panel) (low, high int) {
	var all []float64
	for _, p := range panels {
		for _, c := range p.curves {
			all = append(all, c.bytesPerSecond...)
		}
	}
	return int(math.Floor(math.Log10(slices.Min(all)))), int(math.Floor(math.Log10(slices.Max(all)))) + 1
}

type drawing struct{ bytes.Buffer }

func (d *drawing) add(format string, args ...any) { fmt.Fprintf(d, format+"\n", args...) }

func (d *drawing) text(x, y float64, anchor, text string) {
	d.add(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, text)
}

func (d *drawing) gridLine(x1, y1, x2, y2 float64) {
	d.add(`<path d="M%.1f %.1fL%.1f %.1f" stroke="%s" stroke-opacity="0.3"/>`, x1, y1, x2, y2, ink)
}

func (d *drawing) line(pen int, points string) {
	p := pens[pen]
	d.add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="%v" stroke-dasharray="%s" stroke-linecap="round" stroke-linejoin="round"/>`,
		points, p.color, p.width, p.dashes)
}

// drawPlot returns an SVG of the panels side by side, on one scale.
func drawPlot(sizes []int, panels []panel) []byte {
	var d drawing
	width, height := leftMargin+len(panels)*(panelWidth+panelGap), topMargin+panelHeight+bottomMargin
	d.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="%s">`, width, height, ink)
	d.add(`<title>Bandwidth against the size of a copy</title>`)
	low, high := decades(panels)
	y := logAxis{math.Pow10(low), math.Pow10(high), topMargin + panelHeight, topMargin}
	for decade := low; decade <= high; decade++ {
		d.text(leftMargin-8, y.at(math.Pow10(decade))+4, "end", fmt.Sprint(math.Pow10(decade%3), " ", []string{"", "k", "M", "G", "T"}[decade/3], "B/s"))
	}
	for i, p := range panels {
		left := float64(leftMargin + i*(panelWidth+panelGap))
		x := logAxis{float64(sizes[0]), float64(sizes[len(sizes)-1]), left, left + panelWidth}
		for decade := low; decade <= high; decade++ {
			d.gridLine(x.start, y.at(math.Pow10(decade)), x.end, y.at(math.Pow10(decade)))
		}
		d.panel(p, sizes, x, y)
	}
	for pen, c := range panels[0].curves {
		left := width/2 - 170 + 130*pen
		d.line(pen, fmt.Sprintf("%d,14 %d,14", left, left+32))
		d.text(float64(left+40), 18, "start", c.who)
	}
	d.add(`</svg>`)
	return d.Bytes()
}

func (d *drawing) panel(p panel, sizes []int, x, y logAxis) {
	middle := (x.start + x.end) / 2
	d.add(`<text x="%.1f" y="%.1f" text-anchor="middle" font-size="14" font-weight="bold">%s</text>`, middle, y.end-12, p.title)
	d.text(middle, y.start+40, "middle", "Size of a copy")
	for _, size := range sizes {
		d.gridLine(x.at(float64(size)), y.start, x.at(float64(size)), y.end)
		d.add(`<text x="%.1f" y="%.1f" text-anchor="middle" font-size="11">%s</text>`, x.at(float64(size)), y.start+18, format.Bytes(int64(size)))
	}
	// Sluice's curve is the first, so go backwards to draw it on top.
	for pen, c := range slices.Backward(p.curves) {
		var points []byte
		for i, size := range sizes {
			px, py := x.at(float64(size)), y.at(c.bytesPerSecond[i])
			points = fmt.Appendf(points, "%.1f,%.1f ", px, py)
			d.add(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, px, py, pens[pen].color)
		}
		d.line(pen, string(bytes.TrimSpace(points)))
	}
}
