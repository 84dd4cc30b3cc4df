package launch

import (
	"bytes"
	"fmt"
	"regexp"
)

var (
	// crashMessage matches the first line that the Go runtime writes when a process crashes or dumps its stacks. A
	// program may also write such a line itself, and keep running.
	crashMessage = regexp.MustCompile(`^(?:panic: |fatal error: |unexpected fault address |SIG[A-Z]+: )`)
	// crashDetail matches the lines that come between that and the first stack.
	crashDetail = regexp.MustCompile(`^(?:$|\t|\[signal |PC=|signal arrived )`)
	// stackHeader matches the first line of a Go or Python stack trace.
	stackHeader = regexp.MustCompile(`^(?:goroutine \d+ .*\]:|runtime stack:|Traceback \(most recent call last\):)$`)
)

// A crashMarker prefixes a rank's number to the crash messages on its standard error, and to every line from its first
// stack trace on. A stack trace does not name its rank, and several ranks often crash at once.
type crashMarker struct {
	rank int
	// marking is set if the latest line has the prefix, and sawStack if all later lines will have it.
	marking, sawStack bool
	midLine           bool
}

// mark returns the chunk with the prefixes added. A nil marker adds none.
func (m *crashMarker) mark(chunk []byte) []byte {
	if m == nil {
		return chunk
	}
	var marked []byte
	copied, at := 0, 0
	for line := range bytes.Lines(chunk) {
		if !m.midLine {
			m.classify(line)
		}
		if !m.midLine && m.marking {
			marked = fmt.Appendf(append(marked, chunk[copied:at]...), "[rank %d] ", m.rank)
			copied = at
		}
		at += len(line)
		m.midLine = line[len(line)-1] != '\n'
	}
	if marked == nil {
		return chunk
	}
	return append(marked, chunk[copied:]...)
}

// classify updates marking and sawStack, given the start of the next line.
func (m *crashMarker) classify(line []byte) {
	// Checking the first letter avoids running the regular expressions on every line of a busy log.
	if !m.sawStack && (m.marking || bytes.IndexByte([]byte("pfruSgT"), line[0]) >= 0) {
		line = bytes.TrimSuffix(line, []byte("\n"))
		m.sawStack = stackHeader.Match(line)
		m.marking = m.sawStack || crashMessage.Match(line) || m.marking && crashDetail.Match(line)
	}
}
