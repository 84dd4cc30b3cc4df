package analyze

import (
	"bytes"
	"slices"
)

// These limit how many fragments wait for their remainders, and how much of each is kept.
const (
	maxFragments     = 64
	maxFragmentBytes = 4 << 10
)

// A fragment is the start of a log record that another rank's output may have cut in two. Launchers forward each rank's
// bytes in order, so the remainder, if there is one, comes before that rank's next record.
type fragment struct {
	header header
	text   []byte
	at     position
}

// readLine reads each record of a line. If the line has not ended, its last record may continue later.
func (a *Analyzer) readLine(line []byte, ended bool) {
	var h, next header
	if !h.find(line, 0) {
		a.readHeaderless(line)
		return
	}
	if lead := line[:h.start]; len(a.fragments) > 0 || !isOnlyPrefix(lead) {
		a.readHeaderless(lead)
	}
	for next.find(line, h.text) {
		a.readRecord(&h, line[h.text:next.start], false)
		h = next
	}
	a.readRecord(&h, line[h.text:], ended)
}

func (a *Analyzer) readRecord(h *header, text []byte, ended bool) {
	a.highestRank = max(a.highestRank, h.rank)
	if i := slices.IndexFunc(a.fragments, func(f fragment) bool { return f.header.rank == h.rank }); i >= 0 {
		a.flushFragment(i)
	}
	if h.category == otherCategory || h.level >= warningLevel {
		a.faults.search(text, h.rank, h.level, a.at)
	}
	result := irrelevant
	switch {
	case h.category == otherCategory:
	case ended:
		result = a.parseRecord(h, text)
	default:
		result = malformed // Do not parse it yet: even "channel=1" may be the start of "channel=12".
	}
	switch {
	case result == malformed:
		a.holdFragment(h, text)
	case result == irrelevant && endsLikeRequest(text):
		a.recoverRecord(text, noRank)
	}
}

// holdFragment keeps the start of a record until its remainder arrives.
func (a *Analyzer) holdFragment(h *header, text []byte) {
	var interleaved []byte
	if i := lastTag(text); i >= 0 {
		text, interleaved = text[:i], text[i:]
	}
	if h.level < warningLevel && !bytes.Contains(text, []byte(" failed - ")) {
		// The output that cut the record may be another rank's fatal message. The error text of a failed Sluice copy is
		// not searched, because it could be mistaken for one.
		a.faults.search(text, noRank, noLevel, a.at)
	}
	if len(a.fragments) == maxFragments {
		a.flushFragment(0)
	}
	a.fragments = append(a.fragments, fragment{*h, bytes.Clone(text[:min(len(text), maxFragmentBytes)]), a.at})
	a.readHeaderless(interleaved)
}

// flushFragment stops waiting for a fragment's remainder, and parses the fragment as it is.
func (a *Analyzer) flushFragment(i int) {
	f := a.fragments[i]
	a.fragments = slices.Delete(a.fragments, i, i+1)
	if a.parseRecord(&f.header, f.text) == malformed {
		a.countUnreadable(f.at)
		a.recoverRecord(f.text, noRank)
	}
}

func (a *Analyzer) flushFragments() {
	for len(a.fragments) > 0 {
		a.flushFragment(0)
	}
}

// readHeaderless reads text that has no header, which is either the remainder of a record or other output.
func (a *Analyzer) readHeaderless(line []byte) {
	rank, text := cutLabel(line)
	if len(bytes.TrimSpace(text)) == 0 {
		return
	}
	a.faults.search(text, rank, noLevel, a.at)
	if len(text) <= maxFragmentBytes && a.rejoin(text, rank) {
		return
	}
	if a.recoverRecord(text, rank) == malformed {
		a.countUnreadable(a.at)
	}
}

// rejoin tries text as the remainder of the rank's fragment, or of every fragment if rank is noRank. It reports whether
// that gave a whole record.
func (a *Analyzer) rejoin(text []byte, rank int) bool {
	for i := range a.fragments {
		f := &a.fragments[i]
		if rank != noRank && rank != f.header.rank {
			continue
		}
		// A launcher's label may or may not end in a space. Without a label, text may start with grep's "FILE:".
		first, second := bytes.TrimPrefix(text, []byte{' '}), text
		if rank == noRank {
			first, second = text, text[bytes.IndexByte(text, ':')+1:]
		}
		for _, rest := range [][]byte{first, second} {
			a.joined = append(append(a.joined[:0], f.text...), rest...)
			if a.parseRecord(&f.header, a.joined) == parsed {
				a.fragments = slices.Delete(a.fragments, i, i+1)
				return true
			}
		}
	}
	return false
}

// recoverRecord reads a record that has lost its header. A request's ID gives its rank, but a plan needs the rank from
// the launcher's label.
func (a *Analyzer) recoverRecord(text []byte, rank int) parseResult {
	h := header{rank: rank, time: noTime, category: xplan}
	if _, rest, found := bytes.Cut(text, []byte("{xplan}: ")); found {
		if rank == noRank {
			return malformed
		}
		return a.parseRecord(&h, rest)
	}
	h.rank, h.category = noRank, dma
	if i := bytes.Index(text, []byte(requestPrefix)); i >= 0 {
		if result := a.parseRecord(&h, text[i:]); result == parsed || !endsLikeRequest(text) {
			return result
		}
	}
	if !endsLikeRequest(text) {
		return irrelevant
	}
	var r request
	if !r.parseEnd(text) {
		return malformed
	}
	a.copies.observe(&h, &r)
	return parsed
}

// openMPITag is the middle of "[1,3]<stderr>:", which names rank 3.
const openMPITag = "]<std"

// cutLabel removes the label that a launcher put before a line, and returns the rank that the label names, or noRank.
// The rest may start with a space that belongs to the label.
func cutLabel(line []byte) (rank int, rest []byte) {
	if end := bytes.Index(line, []byte(openMPITag)); end >= 0 {
		c := cursor{rest: line[bytes.LastIndexByte(line[:end], ',')+1:]}
		rank = c.rank()
		c.expect(openMPITag)
		c.until(">:")
		if !c.failed {
			return rank, c.rest
		}
	}
	// srun -l writes "3: ", and MPICH's mpiexec -l "[3] ".
	c := cursor{rest: line}
	c.skipBlanks()
	closer := ":"
	if c.take("[") {
		closer = "]"
	}
	rank = c.rank()
	c.expect(closer)
	c.expectWordEnd()
	if c.failed {
		return noRank, line
	}
	return rank, c.rest
}

// isOnlyPrefix reports whether the text before a header can be skipped: it is too short to report a fault, or it ends
// in a colon, as grep's file names and most labels do.
func isOnlyPrefix(lead []byte) bool {
	const shortestPhrase = len("gpu-lost:")
	return len(lead) < shortestPhrase || lead[len(lead)-1] == ':' || string(lead[len(lead)-2:]) == ": "
}

// lastTag returns the offset of the last Open MPI tag in text, or -1. Some versions write a tag in the middle of a
// line, where another rank's output interrupts it.
func lastTag(text []byte) int {
	end := bytes.LastIndex(text, []byte(openMPITag))
	return bytes.LastIndexByte(text[:max(end, 0)], '[')
}
