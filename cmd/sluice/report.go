package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/observe/telemetry"
)

const reportHelp = `usage: sluice report [DIR | JOB] [-json] [-html FILE] [-otlp URL] [-store DIR]

This command merges the journals of a job's ranks, and explains why the job stalled. The
job may have ended, have been killed, or still be running.

DIR is the sluice-JOB folder that the watchdog named. It may also be a folder that
contains such folders, in which case the latest job is read. The default is the working
directory. The job is added to "sluice history", so you can still name it by its ID, JOB,
after its folder has been deleted.

  sluice report sluice-f4bfa981 -html report.html
`

// historyWait is how long "sluice report" waits for the history store, which supplies the journals that the job's
// folder lacks and the hosts that were culprits before. If the store takes longer, what it has is printed after the
// report, on standard error.
var historyWait = time.Second

func reportCommand(args []string) error {
	c := newCommand("report", reportHelp)
	asJSON := c.Bool("json", false, "print the report as JSON")
	page := c.String("html", "", "also write the report to `FILE`, as one HTML page with charts")
	collector := c.String("otlp", "", "also send the recorded operations to the collector at `URL`, such as http://localhost:4318")
	store := c.storeFlag()
	paths, err := parseAmongFiles(c, args)
	switch {
	case err != nil:
		return err
	case len(paths) > 1:
		return usageError("report reads one job, and was given %d folders; to read the latest, name the folder that holds them", len(paths))
	case c.given("html") && *page == "", strings.HasPrefix(*page, "-"):
		return usageError("-html needs the name of a file")
	case c.given("otlp") && telemetry.CheckURL(*collector) != nil:
		return usageError("-otlp: %w", telemetry.CheckURL(*collector))
	}
	job, err := findJob(append(paths, ".")[0], *store)
	if err != nil {
		return err
	}
	inTime := job.awaitHistory(historyWait)
	var repeated []report.RepeatedHost
	if inTime {
		job.addMissingRanks()
		repeated = job.repeatedHosts()
	}
	summary := report.Summarize(job.recording)
	summary.RepeatedHosts = repeated
	// Catch SIGPIPE, so that a reader such as head cannot end this process before the job is added to the history.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	defer func() {
		if !inTime {
			job.printLateAnswer()
		}
		warn(job.addToHistory())
	}()
	if *asJSON {
		err = printIndented(summary)
	} else {
		_, err = fmt.Print(summary.Text())
	}
	if errors.Is(err, unix.EPIPE) {
		return jobStatus(128 + unix.SIGPIPE) // The shell reports this status for a process that SIGPIPE ends.
	}
	if err == nil && isEmpty(job.recording) {
		return fmt.Errorf("no journal in %s could be read, so nothing is known of the job", summary.Folder)
	}
	if err == nil && *page != "" {
		err = writePage(summary, *page)
	}
	if err == nil && *collector != "" {
		err = sendSpans(summary, *collector)
	}
	return err
}

func writePage(summary *report.Summary, path string) error {
	var page bytes.Buffer
	if err := summary.WritePage(&page); err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o666)
}

func sendSpans(summary *report.Summary, collector string) error {
	spans := summary.Spans()
	if err := telemetry.Export(context.Background(), collector, summary.Job, spans); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "sluice: sent %d operations to %s; search for the tag sluice.job=%s\n", len(spans), collector, summary.Job)
	return nil
}
