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

Lists the jobs that had a verdict under "sluice run", "demo", "bench" or "doctor", or that
"sluice report" has read, with their causes and flags. Names the hosts, GPUs and links that
were culprits in more than one job, with a line for Slurm's --exclude. "sluice report JOB"
shows any of them, even after its folder has gone. The history takes at most 64 MiB; the
oldest jobs make room.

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
	jobs, unread := store.List()
	if !isUsable(unread) {
		return unread
	}
	listing := history.ListingOf(path, jobs)
	if damage, isDamaged := errors.AsType[*history.DamageError](unread); isDamaged {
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
		return cmp.Or(err, unread)
	}
	warn(unread)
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

// culpritsBefore returns the hosts that a job blames and earlier ones in the store did too.
func culpritsBefore(job history.Entry, jobs []history.Entry, store history.Store) []report.RepeatedHost {
	hosts := job.Before(jobs)
	for i := range hosts {
		hosts[i].Command = commandFor(store, "history")
	}
	return hosts
}

// storeFlag defines -store.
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

// isUsable reports whether a store that was read with this error can still be listed and added to.
func isUsable(err error) bool {
	_, isDamaged := errors.AsType[*history.DamageError](err)
	return err == nil || isDamaged
}

// warningOf puts all that went wrong with the store on one line.
func warningOf(err error) string { return "warning: " + strings.ReplaceAll(err.Error(), "\n", "; ") }

func warn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "sluice:", warningOf(err))
	}
}
