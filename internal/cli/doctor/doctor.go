// Package doctor examines a job for "sluice doctor", in these stages:
//
//  1. Every rank surveys what it has (survey.go), and the findings are printed (findings.go).
//  2. For each kind of copy, the first two memories that allow it are chosen (plan.go).
//  3. Each of those copies is timed and verified (copy.go).
//  4. The same work is timed without Sluice, as a yardstick (yardstick.go, raw.go).
//  5. A small copy reaches every memory of the job (ring.go).
//
// Every rank takes every step, and learns its outcome. So all make the same choices,
// and a failure on one rank ends only the check that it is part of.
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
	// Duration is the least that each measurement lasts.
	Duration time.Duration
}

// A Report is all that was found. It is also encoded as JSON.
type Report struct {
	// OK is set if no check has failed. One that was skipped has not.
	OK        bool    `json:"ok"`
	CopyBytes int     `json:"copy_bytes"`
	Ranks     []Rank  `json:"per_rank"`
	Checks    []Check `json:"checks"`
}

// A Status is how a [Check] ended.
type Status string

// The statuses.
const (
	Verified Status = "verified"
	Failed   Status = "failed"
	Skipped  Status = "skipped"
)

// A Check is one kind of copy.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Reason says why it failed or was skipped.
	Reason string `json:"reason,omitempty"`
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	// Path is the one that the copy took, and Window how many were in flight.
	Path           string  `json:"path,omitempty"`
	Window         int     `json:"window,omitempty"`
	BytesPerSecond float64 `json:"bytes_per_s,omitempty"`
	// Yardstick is the slowest of Stages, if there are several.
	Yardstick Yardstick   `json:"yardstick,omitzero"`
	Stages    []Yardstick `json:"stages,omitempty"`
	Ratio     float64     `json:"ratio,omitempty"`
	// Notes tell of a fallback, or why there is no yardstick.
	Notes []string `json:"notes,omitempty"`
}

// An exam is one rank's state.
type exam struct {
	Options
	rt    *runtime.Runtime
	raw   *rawDriver
	ranks job
	// copies holds what has been measured, since one copy is also a stage of others.
	copies map[route]copyResult
}

// Run is collective, and gives every rank the same report. It writes the report's text
// as it goes, so that a hang leaves what came before. An error means that the job
// could not go on.
func Run(ctx context.Context, rt *runtime.Runtime, options Options, text io.Writer) (_ Report, err error) {
	e := &exam{Options: options, rt: rt, raw: new(rawDriver), copies: map[route]copyResult{}}
	defer func() { err = errors.Join(err, e.raw.close(ctx)) }()
	if e.ranks, err = runtime.AllGather(ctx, rt.World(), survey(rt, e.raw)); err != nil {
		return Report{}, err
	}
	e.ranks.keepEmptyLists()
	fmt.Fprint(text, e.ranks.text(), tableHead(options.CopyBytes))
	report := Report{CopyBytes: options.CopyBytes, Ranks: e.ranks}
	for _, p := range probes {
		check, err := e.check(ctx, p)
		if err != nil {
			return Report{}, err
		}
		report.Checks = append(report.Checks, check)
		fmt.Fprint(text, check.text())
	}
	ring, err := e.ring(ctx)
	if err != nil {
		return Report{}, err
	}
	report.Checks = append(report.Checks, ring)
	report.OK = report.count(Failed) == 0
	fmt.Fprint(text, ring.text(), report.tableFoot())
	return report, nil
}

func (e *exam) check(ctx context.Context, p probe) (Check, error) {
	r, absent := p.choose(e.ranks)
	if absent != nil {
		return Check{Name: p.name, Status: Skipped, Reason: absent.Error()}, nil
	}
	c := Check{Name: p.name, From: r.src.String(), To: r.dst.String()}
	copied, err := e.copy(ctx, r)
	if c.Path = copied.path; isSetback(err) {
		c.Status, c.Reason = Failed, err.Error()
		return c, nil
	} else if err != nil {
		return c, err
	}
	c.Status, c.Window, c.BytesPerSecond = Verified, copied.window, copied.bytesPerSecond
	if p.path != "" && p.path != c.Path {
		c.Notes = append(c.Notes, fmt.Sprintf("fell back from %s; the warning on standard error says why", p.path))
	}
	if err = e.compare(ctx, &c, r); isSetback(err) {
		c.Notes, err = append(c.Notes, "no yardstick: "+err.Error()), nil
	}
	return c, err
}

// A setback is one rank's failure, which all ranks know of.
type setback struct{ error }

func isSetback(err error) bool { return errors.As(err, new(setback)) }

// on is collective. One rank calls f, and all get its value, or its error as a setback.
func on[T any](ctx context.Context, e *exam, rank int, f func() (T, error)) (T, error) {
	var outcome struct {
		value   T
		failure string
	}
	var err error
	if e.rt.Rank() == rank {
		if outcome.value, err = f(); err != nil {
			outcome.failure = err.Error()
		}
	}
	if outcome, err = runtime.Broadcast(ctx, e.rt.World(), rank, outcome); err == nil && outcome.failure != "" {
		err = setback{errors.New(outcome.failure)}
	}
	return outcome.value, err
}
