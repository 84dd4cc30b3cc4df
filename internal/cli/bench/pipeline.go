package bench

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sluice/sluice/runtime"
)

// Pipeline measures ranks that each send messages of Size bytes to the next rank, without waiting for replies.
type Pipeline struct {
	Size, Window int
	// Slow is how long the last rank pauses before each Window of messages.
	Slow time.Duration
}

// Header implements [Measurement].
func (Pipeline) Header() string {
	return fmt.Sprintf("%4s %12s %12s %12s %18s\n", "rank", "sent", "received", "sent/s", "peak resident MiB")
}

// A PipelineResult is what [Pipeline] measures.
type PipelineResult struct {
	Rate
	// PeakResidentBytes is the highest peak of any rank.
	PeakResidentBytes int64           `json:"peak_rss_bytes"`
	Stages            []PipelineStage `json:"per_rank"`
}

// A PipelineStage is one rank's part of the result.
type PipelineStage struct {
	Rank              int     `json:"rank"`
	Sent              int64   `json:"sent"`
	Received          int64   `json:"received"`
	OpsPerSecond      float64 `json:"ops_per_s"`
	PeakResidentBytes int64   `json:"peak_rss_bytes"`
}

// Text implements [Result].
func (r PipelineResult) Text() string {
	var text strings.Builder
	for _, s := range r.Stages {
		fmt.Fprintf(&text, "%4d %12d %12d %12.0f %18.1f\n", s.Rank, s.Sent, s.Received, s.OpsPerSecond, float64(s.PeakResidentBytes)/(1<<20))
	}
	return text.String()
}

// BytesPerRank implements [Measurement].
func (b Pipeline) BytesPerRank(int) float64 {
	return 2*float64(b.Size) + eventBytes*float64(b.Window)
}

// Run implements [Measurement].
func (b Pipeline) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	self := rt.Rank()
	var t trial
	if self < rt.Size()-1 {
		t.send = func(p phase) (sample, error) { return b.send(ctx, rt, p) }
		b.Slow = 0
	}
	stage := PipelineStage{Rank: self}
	if self > 0 {
		t.prepare = func(p phase) {
			currentInbox.Store(&inbox{
				bodies: newBodies(pattern{self - 1, self, p.number}, b.Size),
				window: int64(b.Window), pause: b.Slow, until: time.Now().Add(p.duration),
			})
		}
		t.check = func(_ phase, samples []sample) (err error) {
			stage.Received, err = currentInbox.Load().verify(samples[self-1].ops)
			return err
		}
	}
	samples, err := t.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}

	stage.Sent, stage.OpsPerSecond = samples[self].ops, samples[self].opsPerSecond
	stage.PeakResidentBytes, err = peakResidentBytes()
	if err != nil {
		return nil, err
	}
	r := PipelineResult{Rate: newRate(samples, b.Size, b.Window)}
	r.Stages, err = runtime.AllGather(ctx, rt.World(), stage)
	for _, s := range r.Stages {
		r.PeakResidentBytes = max(r.PeakResidentBytes, s.PeakResidentBytes)
	}
	return r, err
}

func (b Pipeline) send(ctx context.Context, rt *runtime.Runtime, p phase) (sample, error) {
	next := rt.Rank() + 1
	bodies := newBodies(pattern{rt.Rank(), next, p.number}, b.Size)
	// The last event merges those of all earlier iterations. The one wait at the end then covers every message, and no
	// list has to grow.
	events := make([]runtime.Event, b.Window+1)
	sent, began := 0, time.Now()
	for sent == 0 || time.Since(began) < p.duration {
		for i := range b.Window {
			events[i] = deliverTask.Spawn(ctx, rt, next, bodies.message(uint64(sent))).Event()
			sent++
		}
		events[b.Window] = rt.Merge(ctx, events...)
	}
	if err := rt.Wait(ctx, events[b.Window]); err != nil {
		return sample{}, err
	}
	return newSample(sent, time.Since(began)), nil
}

// peakResidentBytes returns the process's VmHWM. The figure from getrusage would
// include the peak of the launcher, from before the exec.
func peakResidentBytes() (int64, error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	if _, err := fmt.Sscanf(rest, "%d kB", &kibibytes); err != nil {
		return 0, fmt.Errorf("reading VmHWM in /proc/self/status: %w", err)
	}
	return kibibytes << 10, nil
}
