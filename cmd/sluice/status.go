package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/observe/status"
)

const statusHelp = `usage: sluice status [JOB] [-json] [-watch] [-stacks RANKS] [-connections RANKS]

This command shows your ranks that are running on this host, with their counts, rates
and buffers, what each is waiting for, and their connections. If you have several jobs,
JOB selects one. The exit status is 1 if there is no such job.

  sluice status -watch
  sluice status -stacks 0,5-8
  sluice status -connections all
`

const (
	// rateTime is the interval over which the first rates are measured.
	rateTime      = 300 * time.Millisecond
	watchInterval = time.Second
	clearScreen   = "\x1b[H\x1b[J"
)

func statusCommand(args []string) error {
	c := newCommand("status", statusHelp)
	asJSON := c.Bool("json", false, "print JSON, one line for each update")
	watch := c.Bool("watch", false, "update the status every second, until the jobs have ended")
	noStacks := func(int) bool { return false }
	wantsStacks := noStacks
	c.Func("stacks", "add the stacks of these `RANKS`, such as 0,5-8 or all", func(text string) error {
		ranks, err := flags.ParseRanks(text)
		wantsStacks = ranks.Has
		return err
	})
	var surveyor status.Surveyor
	c.Func("connections", "list every connection of these `RANKS`, and not only the job's troubled and busiest ones", func(text string) error {
		ranks, err := flags.ParseRanks(text)
		surveyor.AllConnectionsOf = ranks.Has
		return err
	})
	named, err := parseAmongFiles(c, args)
	if err != nil {
		return err
	}
	if len(named) > 1 {
		return usageError("status takes one job, or none for all; see sluice status -h")
	}
	surveyor.Job = strings.TrimPrefix(append(named, "")[0], "sluice-")
	// A survey queries every rank once. Rates are differences between two surveys, so the first is not printed.
	jobs, err := surveyor.Survey(noStacks)
	if err == nil && len(jobs) > 0 {
		time.Sleep(rateTime)
		jobs, err = surveyor.Survey(wantsStacks)
	}
	if err == nil && len(jobs) == 0 {
		return noJobError(surveyor.Job, *asJSON)
	}
	for err == nil && len(jobs) > 0 {
		err = printJobs(jobs, *asJSON, *watch)
		if !*watch && c.given("stacks") {
			explainStacks(jobs, wantsStacks)
		}
		if !*watch || err != nil {
			break
		}
		time.Sleep(watchInterval)
		jobs, err = surveyor.Survey(wantsStacks)
	}
	return err
}

type statusJSON struct {
	Jobs []status.Job `json:"jobs"`
}

func noJobError(job string, asJSON bool) error {
	if asJSON {
		_ = printJSON(statusJSON{Jobs: []status.Job{}}) // The error below matters more.
	}
	if job != "" {
		return fmt.Errorf("job %s has no rank of yours on this host; sluice status lists those that have", job)
	}
	return errors.New("you have no running job on this host; run this where the ranks are, or read an ended job with sluice report")
}

func printJobs(jobs []status.Job, asJSON, watching bool) error {
	if asJSON {
		return printJSON(statusJSON{Jobs: jobs})
	}
	var texts []string
	for _, job := range jobs {
		texts = append(texts, job.Text())
	}
	text := strings.Join(texts, "\n")
	if watching && isTerminal(os.Stdout) {
		text = clearScreen + text
	} else if watching {
		text += "\n"
	}
	_, err := fmt.Print(text)
	return err
}

// explainStacks prints why any stacks that -stacks asked for are missing.
func explainStacks(jobs []status.Job, wantsStacks func(int) bool) {
	matched := false
	for _, job := range jobs {
		for _, r := range job.Ranks {
			if !wantsStacks(r.Rank) {
				continue
			}
			matched = true
			if r.Condition != status.Running {
				fmt.Fprintf(os.Stderr, "sluice: rank %d is %s, so only a debugger can show its stacks: dlv attach %d\n", r.Rank, r.Condition, r.PID)
			}
		}
	}
	if !matched {
		fmt.Fprintln(os.Stderr, "sluice: -stacks names no rank on this host")
	}
}
