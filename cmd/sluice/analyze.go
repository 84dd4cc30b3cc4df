package main

import (
	"errors"
	"os"

	"github.com/sluice/sluice/internal/cli/analyze"
	"github.com/sluice/sluice/watchdog"
)

const analyzeHelp = `usage: sluice analyze [-json] [-limit N] [-ranks N] [-gpus-per-rank G] [-obcount C] FILE...

This command finds the copies that started but never completed. It reads the logs of
one run of Realm or Sluice, made with -level dma=1,xplan=1. Each FILE is a log (plain
or gzip), a folder of logs, or - for standard input. The exit status is 70 if a copy is
stuck or if Realm logged that it ran out of output buffers, and 0 if all is well.

  sluice analyze -ranks 16 -gpus-per-rank 1 -obcount 80 run_*.log
`

func analyzeCommand(args []string) error {
	var job analyze.Job
	c := newCommand("analyze", analyzeHelp)
	asJSON := c.Bool("json", false, "print the report as JSON")
	limit := c.Int("limit", 100, "list at most `N` copies in each list; 0 lists all, as -json always does")
	c.IntVar(&job.Ranks, "ranks", 0, "the job had `N` ranks (default: as many as the logs show)")
	gpus := c.Int("gpus-per-rank", 0, "each rank had `G` GPUs (default: 1 if the logs show any)")
	c.IntVar(&job.Obcount, "obcount", 0, "the job ran with -gex:obcount `C` (default: Realm's)")
	paths, err := parseAmongFiles(c, args)
	if err != nil {
		return err
	}
	const maxValue = 1 << 24
	for _, f := range []struct {
		name       string
		value, min int
	}{{"limit", *limit, 0}, {"ranks", job.Ranks, 1}, {"gpus-per-rank", *gpus, 0}, {"obcount", job.Obcount, 0}} {
		if c.given(f.name) && (f.value < f.min || f.value > maxValue) {
			return usageError("-%s is %d, and must be from %d to %d", f.name, f.value, f.min, maxValue)
		}
	}
	if c.given("gpus-per-rank") {
		job.GPUsPerRank = gpus
	}

	logs, err := readLogs(paths)
	if err != nil {
		return err
	}
	report, err := logs.Report(job)
	if err != nil {
		return usageError("%w", err)
	}
	return printAnalysis(report, *asJSON, *limit)
}

func readLogs(paths []string) (*analyze.Analyzer, error) {
	if len(paths) == 0 {
		if isTerminal(os.Stdin) {
			return nil, usageError("analyze needs logs, as in: sluice analyze run_*.log")
		}
		paths = []string{"-"}
	}
	logs := analyze.New()
	for _, path := range paths {
		var err error
		if path == "-" {
			err = logs.Read("standard input", os.Stdin)
		} else {
			err = logs.ReadPath(path)
		}
		if err != nil {
			return nil, err
		}
	}
	return logs, nil
}

func printAnalysis(report *analyze.Report, asJSON bool, limit int) (err error) {
	if asJSON {
		err = report.WriteJSON(os.Stdout)
	} else {
		err = report.WriteText(os.Stdout, limit)
	}
	switch {
	case err != nil:
		return err
	case report.Stuck.Len() > 0 || report.Advice != nil:
		return jobStatus(watchdog.ExitStatus)
	case report.DMALines == 0:
		return errors.New("the input has no dma lines about copies; run the job with -level dma=1,xplan=1 -logfile run_%.log")
	}
	return nil
}
