package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/cli/report"
)

const historyHelp = `usage: sluice history [-json] [-store DIR]

This command lists past jobs, with their causes and flags. A job enters the history when
it has a verdict under "sluice run", "demo", "bench" or "doctor", or when "sluice report"
reads it. The command also names the hosts, GPUs and links that were culprits in more
than one job, and prints an --exclude option for Slurm.

"sluice report JOB" shows any listed job, even after its folder has been deleted. The
history takes at most 64 MiB, and the oldest jobs are removed to make room.

  sluice history
`

func historyCommand(args []string) error {
	c := newCommand("history", historyHelp)
	asJSON := c.Bool("json", false, "print the history as JSON")
	store := c.storeFlag()
	if err := c.parse(args); err != nil {
		return err
	}
	if c.NArg() > 0 {
		return usageError("unexpected argument %q; sluice report JOB shows one job, and -store DIR reads another history", c.Arg(0))
	}
	path, err := store.Path()
	if err != nil {
		return err
	}
	jobs, readErr := store.List()
	if !isUsable(readErr) {
		return readErr
	}
	listing := history.ListingOf(path, jobs)
	if damage, isDamaged := errors.AsType[*history.DamageError](readErr); isDamaged {
		listing.Damaged = damage.Segments
	}
	_, err = os.Stat(path)
	listing.Exists = err == nil
	if *asJSON {
		err = printIndented(listing)
	} else {
		_, err = fmt.Print(listing.Text())
	}
	if len(jobs) == 0 {
		return cmp.Or(err, readErr)
	}
	warn(readErr)
	return err
}

// commandFor returns a command line that uses this store, for the user to paste.
func commandFor(store history.Store, name string, args ...string) string {
	words := []string{"sluice", name}
	if store.Folder != "" {
		words = append(words, "-store", store.Folder)
	}
	return format.CommandLine(append(words, args...)...)
}

// culpritsBefore returns the hosts that are culprits both in this job and in earlier jobs of the store.
func culpritsBefore(job history.Entry, jobs []history.Entry, store history.Store) []report.RepeatedHost {
	hosts := job.Before(jobs)
	for i := range hosts {
		hosts[i].Command = commandFor(store, "history")
	}
	return hosts
}

func (c *command) storeFlag() *history.Store {
	store := new(history.Store)
	c.Func("store", "keep the history of jobs in `DIR` (default: sluice/history in $XDG_STATE_HOME or ~/.local/state)", func(folder string) error {
		if folder == "" || strings.HasPrefix(folder, "-") {
			return errors.New("name a folder")
		}
		store.Folder = folder
		return nil
	})
	return store
}

// isUsable reports whether a store can still be listed and added to, given the error from reading it.
func isUsable(err error) bool {
	_, isDamaged := errors.AsType[*history.DamageError](err)
	return err == nil || isDamaged
}

func warningOf(err error) string { return "warning: " + strings.ReplaceAll(err.Error(), "\n", "; ") }

func warn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "sluice:", warningOf(err))
	}
}
