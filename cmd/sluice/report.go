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

Merges the journals of a job's ranks, and says what held the job up. The job may have
ended, been killed or still be running. DIR is the sluice-JOB folder that the watchdog
named, or one that holds such folders, of which the latest is read (default: here).
The job is filed for "sluice history", so that its ID still works once the folder has gone.

  sluice report sluice-f4bfa981 -html report.html
`

// historyWait is how long a report waits for the ranks that its folder lacks, and to learn whether
// its culprits' hosts have been culprits before. A later answer follows the report, on standard error.
var historyWait = time.Second

func reportCommand(args []string) error {
	c := newCommand("report", reportHelp)
	asJSON := c.Bool("json", false, "print the report as JSON")
	page := c.String("html", "", "also write it to `FILE` as one page with pictures")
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
	// A reader that has seen enough, such as head, must not end this process before the job is filed.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	defer func() {
		if !inTime {
			job.printLateAnswer()
		}
		warn(job.file())
	}()
	if *asJSON {
		err = printIndented(summary)
	} else {
		_, err = fmt.Print(summary.Text())
	}
	if errors.Is(err, unix.EPIPE) {
		return jobStatus(128 + unix.SIGPIPE) // As if the signal had ended it.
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
