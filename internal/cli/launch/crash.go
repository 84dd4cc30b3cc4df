package launch

import (
	"bytes"
	"fmt"
	"regexp"
)

var (
	// crashMessage matches the first line that the Go runtime writes as a process dies or dumps its
	// stacks. A program may write such a line too, and go on.
	crashMessage = regexp.MustCompile(`^(?:panic: |fatal error: |unexpected fault address |SIG[A-Z]+: )`)
	// crashDetail matches the lines that come between that and the first stack.
	crashDetail = regexp.MustCompile(`^(?:$|\t|\[signal |PC=|signal arrived )`)
	// stackOpening matches the first line of a stack of Go's or Python's.
	stackOpening = regexp.MustCompile(`^(?:goroutine \d+ .*\]:|runtime stack:|Traceback \(most recent call last\):)$`)
)

// A crashMarker puts a rank's number on the lines of its standard error that tell of a crash, and
// on all from its first stack on. Nothing in a stack says whose it is, and several ranks often crash at once.
type crashMarker struct {
	rank int
	// marking is set if the latest line has the number, and sawStack if all later ones will.
	marking, sawStack bool
	midLine           bool
}

// mark returns the chunk as it is to be written. A nil marker changes nothing.
func (m *crashMarker) mark(chunk []byte) []byte {
	if m == nil {
		return chunk
	}
	var marked []byte
	copied, at := 0, 0
	for line := range bytes.Lines(chunk) {
		if !m.midLine {
			m.see(line)
		}
		if !m.midLine && m.marking {
			marked = fmt.Appendf(append(marked, chunk[copied:at]...), "[rank %d] ", m.rank)
			copied = at
		}
		at, m.midLine = at+len(line), line[len(line)-1] != '\n'
	}
	if marked == nil {
		return chunk
	}
	return append(marked, chunk[copied:]...)
}

// see takes the start of each line in turn.
func (m *crashMarker) see(line []byte) {
	// The first letter spares the lines of a busy log the regular expressions.
	if !m.sawStack && (m.marking || bytes.IndexByte([]byte("pfruSgT"), line[0]) >= 0) {
		line = bytes.TrimSuffix(line, []byte("\n"))
		m.sawStack = stackOpening.Match(line)
		m.marking = m.sawStack || crashMessage.Match(line) || m.marking && crashDetail.Match(line)
	}
}
