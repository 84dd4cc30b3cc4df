package main

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

// Under progressEnv rank 0 prints a line for each step, and the process that has the terminal
// draws it over the last. Only that process can erase the bar before another rank's line.
const (
	progressEnv    = "SLUICE_PROGRESS"
	progressPrefix = "progress "
	eraseLine      = "\x1b[K"
)

func printProgress(done, total int) {
	const width = 30
	fmt.Printf("%s[%-*s] %d/%d\n", progressPrefix, width, strings.Repeat("#", width*done/total), done, total)
}

// A progressDisplay leaves the cursor at the start of the bar, and erases the bar
// before each line. Standard error needs one too, or the end of the bar would show
// after a shorter line, such as a verdict's first.
type progressDisplay struct{ terminal io.Writer }

func (d progressDisplay) Write(lines []byte) (int, error) {
	var drawn []byte
	for line := range bytes.Lines(lines) {
		drawn = append(drawn, eraseLine...)
		if bar, ok := bytes.CutPrefix(line, []byte(progressPrefix)); ok {
			drawn = append(append(drawn, bytes.TrimSuffix(bar, []byte("\n"))...), '\r')
		} else {
			drawn = append(drawn, line...)
		}
	}
	_, err := d.terminal.Write(drawn)
	return len(lines), err
}
