package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// startOnTerminal starts the command with a pseudo-terminal as its standard output and error, and returns a reader of
// what it writes there.
func (c *invocation) startOnTerminal() *bufio.Reader {
	c.t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testenv.Missing(c.t, "this test needs a pseudo-terminal: %v", err)
	}
	c.t.Cleanup(func() { testenv.Check(c.t, master.Close()) })
	testenv.Check(c.t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	index, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	testenv.Check(c.t, err)
	terminal, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", index), os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Check(c.t, err)
	defer func() { testenv.Check(c.t, terminal.Close()) }()
	c.Stdout, c.Stderr = terminal, terminal
	c.start()
	return bufio.NewReader(master)
}

func readToHangUp(t *testing.T, master io.Reader) string {
	t.Helper()
	sent, err := io.ReadAll(master)
	if !errors.Is(err, unix.EIO) {
		testenv.Check(t, err)
	}
	return string(sent)
}

// screen returns the text that a terminal shows after it has received sent.
func screen(sent string) string {
	var rows []string
	for line := range strings.SplitSeq(sent, "\n") {
		row := ""
		for pass := range strings.SplitSeq(line, "\r") {
			if strings.Contains(pass, eraseLine) {
				row, pass = "", strings.ReplaceAll(pass, eraseLine, "")
			}
			row = pass + row[min(len(pass), len(row)):]
		}
		rows = append(rows, row)
	}
	return strings.Join(rows, "\n")
}

func TestProgressOnATerminalIsReplacedByTheSummary(t *testing.T) {
	c := sluice(t, "demo -n 2 -nodes 1")
	sent := readToHangUp(t, c.startOnTerminal())
	c.exits(0)
	find(t, sent, `\[ {30}\] 0/62361\r`)
	find(t, sent, `\[#{15} {15}\] 31232/62361\r`)
	find(t, screen(sent), `\A30x30 float64 tiles among 2 ranks, in [\d.]+ s\n(?:[a-z]+  .*\n){4}\z`)
}

func TestJSONOnATerminalHasNoProgress(t *testing.T) {
	c := sluice(t, "demo -n 1 -json")
	sent := readToHangUp(t, c.startOnTerminal())
	c.exits(0)
	verifiedDemo(t, sent)
}

// The end of a bar that is longer than a verdict's first line would read as more
// digits of the culprit.
func TestVerdictErasesTheProgressBar(t *testing.T) {
	c := sluice(t, "demo -n 3 -nodes 3 -gex:reclaim 0 -gex:obcount 1")
	sent := readToHangUp(t, c.startOnTerminal())
	c.exits(70)
	if !strings.Contains(sent, eraseLine+"sluice watchdog: cause=obcount") {
		t.Errorf("the report is printed over the bar: %q", sent)
	}
}

func TestInterruptErasesTheProgressBar(t *testing.T) {
	// The log fills the terminal, which is not being read, and so holds the demo up
	// until the signal has been sent.
	c := sluice(t, "demo -n 2 -level dma=1")
	master := c.startOnTerminal()
	for sent := ""; !strings.HasSuffix(sent, "/62361\r"); {
		var err error
		sent, err = master.ReadString('\r')
		testenv.Check(t, err)
	}
	testenv.Check(t, c.Process.Signal(unix.SIGINT))
	sent := readToHangUp(t, master)
	c.exits(128 + int(unix.SIGINT))
	if !strings.HasSuffix(sent, eraseLine) {
		t.Errorf("the last line is left for the prompt to overwrite: %q", sent[max(len(sent)-200, 0):])
	}
}
