package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/cli/demo"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/runtime"
)

const demoHelp = `usage: sluice demo [-n 8] [-nodes 2] [-json] [RUNTIME FLAGS]

This command runs 62,361 copies of 30x30 float64 tiles between all pairs of ranks, and
uses GPUs if there are any. Each copy carries different data, which the destination
verifies. Some copies are requested by a third rank. To see the watchdog diagnose a job
that has run out of output buffers, run:

  sluice demo -gex:reclaim 0 -gex:obcount 2
`

func demoCommand(args []string) error {
	w := newWorkload("demo", demoHelp, 8, 2)
	if err := w.parse(args); err != nil {
		return err
	}
	if isRank() {
		return w.join(func(ctx context.Context, rt *runtime.Runtime) error { return runDemo(ctx, rt, w.json) })
	}
	config := launch.Config{Stdout: os.Stdout, Stderr: os.Stderr}
	if !w.json && isTerminal(os.Stdout) {
		config.Stdout, config.Env = progressDisplay{os.Stdout}, []string{progressEnv + "=1"}
		if isTerminal(os.Stderr) {
			config.Stderr = progressDisplay{os.Stderr}
		}
		// Erase the bar on exit, because an interrupted demo prints nothing that would overwrite it.
		defer fmt.Print("\r" + eraseLine)
	}
	return w.launch(config)
}

func runDemo(ctx context.Context, rt *runtime.Runtime, asJSON bool) error {
	showProgress := rt.Rank() == 0 && os.Getenv(progressEnv) != ""
	result, err := demo.Run(ctx, rt, func(done int) {
		if showProgress {
			printProgress(done, demo.Copies)
		}
	})
	if err != nil || rt.Rank() != 0 {
		return err
	}
	if asJSON {
		err = printJSON(result)
	} else {
		_, err = fmt.Print(result.Text())
	}
	return cmp.Or(err, result.Damage())
}

// If progressEnv is set, rank 0 prints the progress bar as an ordinary line after each round. The launcher draws each
// such line over the previous one, because only the launcher can erase the bar before another rank's output.
const (
	progressEnv    = "SLUICE_PROGRESS"
	progressPrefix = "progress "
	eraseLine      = "\x1b[K"
)

func printProgress(done, total int) {
	const width = 30
	fmt.Printf("%s[%-*s] %d/%d\n", progressPrefix, width, strings.Repeat("#", width*done/total), done, total)
}

// A progressDisplay filters the job's output to a terminal. It leaves the cursor at the start of the bar, and erases
// the bar before each line. Standard error needs the filter too. Otherwise the end of the bar would still show after a
// shorter line, such as the first line of a verdict.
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
