package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/observe/journal"
)

const (
	plotWidth, plotHeight = 500, 128
	chartPoints           = 250
)

// A chart plots lines over the job's time.
type chart struct {
	Title          string
	Width, Height  int
	Lines          []line
	XTicks, YTicks []tick
	// Events marks the first warning and the first verdict.
	Events []tick
}

type line struct {
	Name, Class string
	// Path and Area are SVG paths. Only a chart's first line has an Area.
	Path, Area string

	values []float64
}

// A jobSample describes the whole job at one time. buffers and waiting are the highest values of any rank.
type jobSample struct{ started, completed, buffers, meanBuffers, waiting float64 }

// jobSamples combines the ranks' histories at evenly spaced times. A rank whose journal ends early keeps its last
// values.
func (s *Summary) jobSamples() []jobSample {
	jobSamples := make([]jobSample, chartPoints+1)
	for _, a := range s.recording.RankRecords {
		last := &a.State.Snapshot
		samples := slices.DeleteFunc(slices.Clone(a.History), func(sample journal.Sample) bool { return sample.At >= a.State.At })
		samples = append(samples, journal.Sample{At: a.State.At, Started: last.Started, Completed: last.Completed, Buffers: a.State.Buffers, Waiting: last.Pool.Waiting})
		for i := range jobSamples {
			at := time.Duration(s.Seconds * float64(time.Second) * float64(i) / chartPoints)
			next, _ := slices.BinarySearchFunc(samples[:len(samples)-1], at, func(sample journal.Sample, at time.Duration) int { return cmp.Compare(sample.At, at) })
			before, after := samples[max(next-1, 0)], samples[next]
			share := 1.0
			if before.At < at && at < after.At {
				share = float64(at-before.At) / float64(after.At-before.At)
			}
			between := func(from, to uint64) float64 { return float64(from) + share*(float64(to)-float64(from)) }
			m := &jobSamples[i]
			m.started += between(before.Started, after.Started)
			m.completed += between(before.Completed, after.Completed)
			m.buffers, m.waiting = max(m.buffers, float64(after.Buffers)), max(m.waiting, float64(after.Waiting))
			m.meanBuffers += float64(after.Buffers) / float64(len(s.PerRank))
		}
	}
	return jobSamples
}

func (s *Summary) charts() []chart {
	if s.Seconds <= 0 {
		return nil
	}
	jobSamples := s.jobSamples()
	of := func(name, class string, value func(jobSample) float64) line {
		l := line{Name: name, Class: class}
		for _, m := range jobSamples {
			l.values = append(l.values, value(m))
		}
		return l
	}
	return []chart{
		s.chart("Copies",
			of("started", "blue", func(m jobSample) float64 { return m.started }),
			of("completed", "green dashed", func(m jobSample) float64 { return m.completed })),
		s.chart("Started, and not completed", of("copies", "blue", func(m jobSample) float64 { return m.started - m.completed })),
		s.chart(fmt.Sprintf("Output buffers held, of %d", s.PerRank[0].Pool.Count),
			of("fullest rank", "blue", func(m jobSample) float64 { return m.buffers }),
			of("mean", "green dashed", func(m jobSample) float64 { return m.meanBuffers }),
			of("flows waiting", "red", func(m jobSample) float64 { return m.waiting })),
	}
}

func (s *Summary) chart(title string, lines ...line) chart {
	c, most := chart{Title: title, Width: plotWidth, Height: plotHeight, Lines: lines}, 1.0
	for _, l := range lines {
		most = max(most, slices.Max(l.values))
	}
	step := max(niceStep(most/4), 1)
	top := math.Ceil(most/step) * step
	y := func(value float64) float64 { return round(plotHeight * (1 - value/top)) }
	for value := 0.0; value <= top; value += step {
		c.YTicks = append(c.YTicks, tick{At: y(value), Label: strings.ReplaceAll(humanize.SIWithDigits(value, 1, ""), " ", "")})
	}
	for i := range lines {
		var path strings.Builder
		for point, value := range lines[i].values {
			fmt.Fprintf(&path, "%g %g ", round(plotWidth*float64(point)/chartPoints), y(value))
		}
		lines[i].Path = "M" + path.String()
	}
	lines[0].Area = fmt.Sprintf("%sV%dH0z", lines[0].Path, plotHeight)

	x := func(seconds float64) float64 { return round(plotWidth * min(seconds/s.Seconds, 1)) }
	unit, suffix := 1.0, " s"
	if s.Seconds > 3*3600 {
		unit, suffix = 3600, " h"
	} else if s.Seconds > 300 {
		unit, suffix = 60, " min"
	}
	for i, step := 0.0, niceStep(s.Seconds/unit/8); i*step*unit <= s.Seconds; i++ {
		c.XTicks = append(c.XTicks, tick{At: x(i * step * unit), Label: strconv.FormatFloat(i*step, 'g', 4, 64) + suffix})
	}
	for _, e := range s.Events {
		if !slices.ContainsFunc(c.Events, func(t tick) bool { return t.Label == e.Kind }) {
			c.Events = append(c.Events, tick{At: x(e.Seconds), Label: e.Kind})
		}
	}
	return c
}

// niceStep rounds up to 1, 2 or 5 times a power of ten.
func niceStep(rough float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= rough {
			return factor * power
		}
	}
	return 10 * power
}

// round rounds a coordinate to one decimal, which keeps the page small.
func round(x float64) float64 { return math.Round(10*x) / 10 }
