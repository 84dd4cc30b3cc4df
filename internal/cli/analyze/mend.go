package analyze

import (
	"bytes"
	"slices"
)

// A fragment past these limits is read as it stands.
const (
	maxFragments     = 64
	maxFragmentBytes = 4 << 10
)

// A fragment is the start of a record that may have been torn. Launchers pass on
// each rank's bytes in order, so its rest comes before that rank's next record.
type fragment struct {
	header header
	text   []byte
	at     position
}

// readLine reads each record of a line. Unless the line ended, its last one may go on.
func (a *Analyzer) readLine(line []byte, ended bool) {
	var h, next header
	if !h.find(line, 0) {
		a.readLoose(line)
		return
	}
	if lead := line[:h.start]; len(a.torn) > 0 || !isMerePrefix(lead) {
		a.readLoose(lead)
	}
	for next.find(line, h.text) {
		a.readRecord(&h, line[h.text:next.start], false)
		h = next
	}
	a.readRecord(&h, line[h.text:], ended)
}

func (a *Analyzer) readRecord(h *header, text []byte, ended bool) {
	a.topRank = max(a.topRank, h.rank)
	if i := slices.IndexFunc(a.torn, func(f fragment) bool { return f.header.rank == h.rank }); i >= 0 {
		a.settle(i)
	}
	if h.category == otherCategory || h.level >= warningLevel {
		a.faults.search(text, h.rank, h.level, a.at)
	}
	result := irrelevant
	switch {
	case h.category == otherCategory:
	case ended:
		result = a.interpret(h, text)
	default:
		result = broken // Even "channel=1" may be the start of "channel=12".
	}
	switch {
	case result == broken:
		a.hold(h, text)
	case result == irrelevant && endsLikeRequest(text):
		a.salvage(text, noRank)
	}
}

func (a *Analyzer) hold(h *header, text []byte) {
	var intruder []byte
	if i := lastTag(text); i >= 0 {
		text, intruder = text[:i], text[i:]
	}
	if h.level < warningLevel && !bytes.Contains(text, []byte(" failed - ")) {
		// What tore the record may be the last words of another rank. The error of one of our
		// own copies is not that.
		a.faults.search(text, noRank, noLevel, a.at)
	}
	if len(a.torn) == maxFragments {
		a.settle(0)
	}
	a.torn = append(a.torn, fragment{*h, bytes.Clone(text[:min(len(text), maxFragmentBytes)]), a.at})
	a.readLoose(intruder)
}

// settle gives up waiting for the rest of a fragment.
func (a *Analyzer) settle(i int) {
	f := a.torn[i]
	a.torn = slices.Delete(a.torn, i, i+1)
	if a.interpret(&f.header, f.text) == broken {
		a.countUnreadable(f.at)
		a.salvage(f.text, noRank)
	}
}

func (a *Analyzer) settleAll() {
	for len(a.torn) > 0 {
		a.settle(0)
	}
}

// readLoose reads text that has no header: the rest of a record, or other output.
func (a *Analyzer) readLoose(line []byte) {
	rank, text := cutLabel(line)
	if len(bytes.TrimSpace(text)) == 0 {
		return
	}
	a.faults.search(text, rank, noLevel, a.at)
	if len(text) <= maxFragmentBytes && a.mend(text, rank) {
		return
	}
	if a.salvage(text, rank) == broken {
		a.countUnreadable(a.at)
	}
}

// mend reports whether text completes a fragment of that rank, or of any if it is unknown.
func (a *Analyzer) mend(text []byte, rank int) bool {
	for i := range a.torn {
		f := &a.torn[i]
		if rank != noRank && rank != f.header.rank {
			continue
		}
		// Whether a launcher's label ends in a space varies; grep's file name ends in a colon.
		first, second := bytes.TrimPrefix(text, []byte{' '}), text
		if rank == noRank {
			first, second = text, text[bytes.IndexByte(text, ':')+1:]
		}
		for _, rest := range [][]byte{first, second} {
			a.joined = append(append(a.joined[:0], f.text...), rest...)
			if a.interpret(&f.header, a.joined) == understood {
				a.torn = slices.Delete(a.torn, i, i+1)
				return true
			}
		}
	}
	return false
}

// salvage reads a record that has lost its header. A request names its own rank,
// but a plan needs the launcher's label.
func (a *Analyzer) salvage(text []byte, rank int) reading {
	h := header{rank: rank, time: noTime, category: xplan}
	if _, rest, found := bytes.Cut(text, []byte("{xplan}: ")); found {
		if rank == noRank {
			return broken
		}
		return a.interpret(&h, rest)
	}
	h.rank, h.category = noRank, dma
	if i := bytes.Index(text, []byte(requestOpening)); i >= 0 {
		if result := a.interpret(&h, text[i:]); result == understood || !endsLikeRequest(text) {
			return result
		}
	}
	if !endsLikeRequest(text) {
		return irrelevant
	}
	var r request
	if !r.parseEnd(text) {
		return broken
	}
	a.accept(&h, &r)
	return understood
}
