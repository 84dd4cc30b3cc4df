// Package analyze implements "sluice analyze". It finds the copies that never completed in the logs that Realm and
// Sluice write under -level dma=1,xplan=1.
//
// A record is one message of a log, and starts with a header. A fault is a failure that a log reports, such as a lost
// GPU. The package reads each log once, in order, through these stages:
//
//  1. Open and decode the files (input.go), and split them into lines (lines.go).
//  2. Split each line at its records' headers (header.go), and rejoin the records that another rank's output cut
//     in two (fragments.go).
//  3. Parse each record as a step of a copy (request.go), a plan (plan.go) or a fault (faults.go, fatal.go). The
//     parsers share cursor.go.
//  4. Track each copy until it ends (tracker.go), and then remember it for a while to detect repeats (repeats.go).
//  5. Turn the unfinished copies into a report (diagnose.go, report.go), and print it (text.go, json.go).
package analyze

import (
	"bytes"
	"fmt"
)

// maxNotes limits the notes about inputs, so that a folder of damaged files does not flood the report.
const maxNotes = 20

// An Analyzer reads the logs of one run. It is not safe for concurrent use.
type Analyzer struct {
	copies    tracker
	faults    faultList
	fragments []fragment

	at          position
	lines       int64
	unreadable  int64
	firstBad    position
	highestRank int
	notes       []string

	buffer, joined []byte // Scratch space for readLines and rejoin.
}

type position struct {
	file string
	line int64
}

func (p position) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

// New returns an Analyzer that has read nothing.
func New() *Analyzer {
	return &Analyzer{copies: newTracker(), highestRank: noRank, buffer: make([]byte, bufferBytes)}
}

type parseResult uint8

const (
	irrelevant parseResult = iota
	parsed
	// A malformed text starts like a relevant record but does not parse. Parsing it has no effect.
	malformed
)

// parseRecord parses the text of a dma or xplan record, and passes the result to the tracker.
func (a *Analyzer) parseRecord(h *header, text []byte) parseResult {
	text = bytes.TrimRight(text, " \t")
	if h.category == xplan {
		return a.copies.readPlan(h, text)
	}
	rest, isRequest := cutPrefix(text, requestPrefix)
	if !isRequest && !isPrefixOf(text, requestPrefix) {
		return irrelevant
	}
	var r request
	if !isRequest || !r.parse(rest) {
		return malformed
	}
	a.copies.observe(h, &r)
	return parsed
}

func (a *Analyzer) countUnreadable(at position) {
	a.unreadable++
	if a.unreadable == 1 {
		a.firstBad = at
	}
}

func (a *Analyzer) note(format string, args ...any) {
	switch {
	case len(a.notes) < maxNotes:
		a.notes = append(a.notes, fmt.Sprintf(format, args...))
	case len(a.notes) == maxNotes:
		a.notes = append(a.notes, "more inputs had problems, which are not listed")
	}
}
