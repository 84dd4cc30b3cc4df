// Package analyze finds the copies that never completed in the logs that Realm and
// Sluice write under -level dma=1,xplan=1.
//
// A log passes through these stages, once, in the order in which it was written:
//
//  1. Files are opened and decoded (input.go), and cut into lines (lines.go).
//  2. A line is cut at its records' headers (header.go), and torn records are put
//     together again (mend.go).
//  3. A record tells of a request (request.go), a plan (plan.go) or a fault (faults.go,
//     fatal.go, starved.go).
//  4. The tracker keeps each copy until it ends (tracker.go), and then remembers it
//     for a while to recognize repeats (history.go).
//  5. What is left becomes the report (diagnose.go, advice.go, report.go, list.go), as
//     text or JSON (text.go, json.go).
package analyze

import (
	"bytes"
	"fmt"
)

// maxNotes keeps a folder of damaged files from burying the report.
const maxNotes = 20

// An Analyzer reads the logs of one run. It is not safe for concurrent use.
type Analyzer struct {
	copies    tracker
	faults    faultList
	fragments []fragment

	at          position
	lines       int64
	records     int64 // Those that tell of a request.
	unreadable  int64
	firstBad    position
	highestRank int
	notes       []string

	buffer, joined []byte
}

// A position is a line of an input.
type position struct {
	file string
	line int64
}

func (p position) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

// New returns an Analyzer that has read nothing.
func New() *Analyzer {
	return &Analyzer{copies: newTracker(), highestRank: noRank, buffer: make([]byte, bufferBytes)}
}

// A reading is what came of a record's text.
type parseResult uint8

const (
	irrelevant parseResult = iota
	parsed
	// A broken text opens like one that matters. It has changed nothing.
	malformed
)

// interpret acts on the text of a record of the category dma or xplan.
func (a *Analyzer) parseRecord(h *header, text []byte) parseResult {
	text = bytes.TrimRight(text, " \t")
	if h.category == xplan {
		return a.copies.readPlan(h, text)
	}
	rest, isRequest := cutPrefix(text, requestPrefix)
	if !isRequest {
		if isPrefixOf(text, requestPrefix) {
			return malformed
		}
		return irrelevant
	}
	var r request
	if !r.parse(rest) {
		return malformed
	}
	a.accept(h, &r)
	return parsed
}

func (a *Analyzer) accept(h *header, r *request) {
	a.records++
	a.copies.observe(h, r)
}

func (a *Analyzer) countUnreadable(at position) {
	if a.unreadable++; a.unreadable == 1 {
		a.firstBad = at
	}
}

func (a *Analyzer) note(format string, args ...any) {
	switch {
	case len(a.notes) < maxNotes:
		a.notes = append(a.notes, fmt.Sprintf(format, args...))
	case len(a.notes) == maxNotes:
		a.notes = append(a.notes, "more inputs had such trouble")
	}
}
