package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/account"
	"github.com/sluice/sluice/internal/journal"
	"github.com/sluice/sluice/internal/report"
	"github.com/sluice/sluice/internal/telemetry"
)

const reportHelp = `usage: sluice report [DIR] [-json] [-html FILE] [-otlp URL]

Merges the journals of a job's ranks, and says what held the job up. The job may have
ended, been killed or still be running. DIR is the sluice-JOB folder that the watchdog
named, or one that holds such folders, of which the latest is read (default: here).

  sluice report sluice-f4bfa981 -html report.html
`

func reportCommand(args []string) error {
	c := newCommand("report", reportHelp)
	asJSON := c.Bool("json", false, "print the report as JSON")
	page := c.String("html", "", "also write it to `FILE` as one page with pictures")
	collector := c.String("otlp", "", "also send the recorded operations to the collector at `URL`, such as http://localhost:4318")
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
	summary, err := readJournals(append(paths, ".")[0])
	if err != nil {
		return err
	}
	if *asJSON {
		err = printIndented(summary)
	} else {
		_, err = fmt.Print(summary.Text())
	}
	if err == nil && len(summary.PerRank) == 0 && summary.Basis != account.ByVerdict {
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

func readJournals(path string) (*report.Summary, error) {
	folders, err := journal.Find(path)
	if err != nil {
		return nil, err
	}
	if len(folders) > 1 {
		fmt.Fprintf(os.Stderr, "sluice: %s holds %d jobs; this is the latest, %s\n", path, len(folders), folders[0])
	}
	recording, err := journal.Read(folders[0])
	if err != nil {
		return nil, err
	}
	return report.Summarize(recording), nil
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
