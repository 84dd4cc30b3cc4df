// Package doctor implements "sluice doctor", which checks a job in these stages:
//
//  1. Every rank surveys its GPUs, transports and limits (survey.go), and the results are printed (surveytext.go).
//  2. Each host copies to the next, and the connections that carried this are printed (connections.go).
//  3. For each kind of copy, the first two memories that allow it are chosen (plan.go).
//  4. Each of those copies is timed and verified (copy.go, buffer.go).
//  5. The same work is timed without Sluice, as a baseline (baseline.go, driver.go), and a row is printed (table.go).
//  6. A small copy is sent to every memory of the job (ring.go).
//
// Every rank takes part in every step and learns its outcome. All ranks therefore make the same choices, and a failure
// on one rank ends only the check in which it happened.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sluice/sluice/runtime"
)

// Options say what to measure.
type Options struct {
	// CopyBytes is the size of each copy.
	CopyBytes int
	// Duration is the minimum time for each measurement.
	Duration time.Duration
}

// A Report holds all the results. With -json, it is encoded as JSON.
type Report struct {
	// OK is set if no check has failed. A skipped check is not a failure.
	OK        bool    `json:"ok"`
	CopyBytes int     `json:"copy_bytes"`
	Ranks     []Rank  `json:"per_rank"`
	Checks    []Check `json:"checks"`
	// Connections has those from the first rank of each host to that of the next.
	Connections []Connection `json:"connections"`
}

// A Status is how a [Check] ended.
type Status string

// These are the ways in which a check can end.
const (
	Verified Status = "verified"
	Failed   Status = "failed"
	Skipped  Status = "skipped"
)

// A Check is the result for one kind of copy.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Reason says why it failed or was skipped.
	Reason string `json:"reason,omitempty"`
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	// Path is the path that the copy took, and Window is how many copies were in flight.
	Path           string  `json:"path,omitempty"`
	Window         int     `json:"window,omitempty"`
	BytesPerSecond float64 `json:"bytes_per_s,omitempty"`
	// For a staged copy, Baseline is the slowest of Stages.
	Baseline Baseline   `json:"yardstick,omitzero"`
	Stages   []Baseline `json:"stages,omitempty"`
	Ratio    float64    `json:"ratio,omitempty"`
	// Notes describe a fallback, or say why there is no baseline.
	Notes []string `json:"notes,omitempty"`
}

type checker struct {
	Options
	rt    *runtime.Runtime
	raw   *rawDriver
	ranks job
	// copies caches the measurements, because a copy of host memory between two ranks is also part of a staged copy's
	// baseline.
	copies map[route]copyResult
}

// Run makes all the checks, and returns the same report on every rank. It is collective. It writes each result to text
// as soon as it has it, so that the earlier results are visible if a check hangs. An error means that the job could not
// continue.
func Run(ctx context.Context, rt *runtime.Runtime, options Options, text io.Writer) (_ Report, err error) {
	ck := &checker{Options: options, rt: rt, raw: new(rawDriver), copies: map[route]copyResult{}}
	defer func() { err = errors.Join(err, ck.raw.close(ctx)) }()
	ck.ranks, err = runtime.AllGather(ctx, rt.World(), survey(rt, ck.raw))
	if err != nil {
		return Report{}, err
	}
	ck.ranks.keepEmptyLists()
	fmt.Fprint(text, ck.ranks.text())
	connections, failures, err := ck.connections(ctx)
	if err != nil {
		return Report{}, err
	}
	fmt.Fprint(text, connectionsText(connections), tableHead(options.CopyBytes))
	report := Report{CopyBytes: options.CopyBytes, Ranks: ck.ranks, Connections: connections}
	if failures != nil {
		check := failedCheck("each node to the next", failures)
		report.Checks = append(report.Checks, check)
		fmt.Fprint(text, check.text())
	}
	for _, p := range checkSpecs {
		check, err := ck.check(ctx, p)
		if err != nil {
			return Report{}, err
		}
		report.Checks = append(report.Checks, check)
		fmt.Fprint(text, check.text())
	}
	ring, err := ck.ring(ctx)
	if err != nil {
		return Report{}, err
	}
	report.Checks = append(report.Checks, ring)
	report.OK = report.count(Failed) == 0
	fmt.Fprint(text, ring.text(), report.tableFoot())
	return report, nil
}

func (ck *checker) check(ctx context.Context, p checkSpec) (Check, error) {
	r, absent := p.choose(ck.ranks)
	if absent != nil {
		return Check{Name: p.name, Status: Skipped, Reason: absent.Error()}, nil
	}
	c := Check{Name: p.name, From: r.src.String(), To: r.dst.String()}
	copied, err := ck.copy(ctx, r)
	c.Path = copied.path
	if isShared(err) {
		c.Status, c.Reason = Failed, err.Error()
		return c, nil
	}
	if err != nil {
		return c, err
	}
	c.Status = Verified
	c.Window, c.BytesPerSecond = copied.window, copied.bytesPerSecond
	if p.path != "" && p.path != c.Path {
		c.Notes = append(c.Notes, fmt.Sprintf("Sluice could not use %s and fell back to this path; the warning on standard error says why", p.path))
	}
	err = ck.compare(ctx, &c, r)
	if isShared(err) {
		c.Notes = append(c.Notes, "the baseline could not be measured: "+err.Error())
		return c, nil
	}
	return c, err
}

// A sharedError is a failure on one rank that has been broadcast to all. It fails one check, and the job continues.
type sharedError struct{ error }

func isShared(err error) bool { return errors.As(err, new(sharedError)) }

// runOn calls f on one rank, and returns its result on all ranks. An error from f becomes a sharedError. runOn is
// collective.
func runOn[T any](ctx context.Context, ck *checker, rank int, f func() (T, error)) (T, error) {
	var outcome struct {
		value   T
		failure string
	}
	var err error
	if ck.rt.Rank() == rank {
		outcome.value, err = f()
		if err != nil {
			outcome.failure = err.Error()
		}
	}
	outcome, err = runtime.Broadcast(ctx, ck.rt.World(), rank, outcome)
	if err == nil && outcome.failure != "" {
		err = sharedError{errors.New(outcome.failure)}
	}
	return outcome.value, err
}
