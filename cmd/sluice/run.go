package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/rendezvous"
)

const runHelp = `usage: sluice run -n N [-nodes K] [-store DIR] -- PROGRAM [ARGUMENTS]

This command starts N processes of PROGRAM on this host, as the ranks of one job. Each
has SLUICE_RANK and SLUICE_SIZE in its environment. The exit status is that of the first
rank to fail, or 70 if the watchdog gave a verdict. A rank that calls Init and then exits
without calling Close counts as failed.

If you press Ctrl-C while the job is making no progress, the command first prints what
the job was waiting for. A job that had a verdict is added to "sluice history".

  sluice run -n 4 -nodes 2 -- ./app input.dat -gex:obcount 8
`

const nodesHelp = "split the ranks into `K` groups that treat each other as separate hosts"

func runCommand(args []string) error {
	c := newCommand("run", runHelp)
	ranks := c.Int("n", 0, "the number of ranks, `N`")
	nodes := c.Int("nodes", 1, nodesHelp)
	store := c.storeFlag()
	if err := c.parse(args); err != nil {
		// The flag package stops just after the flag that it rejects.
		if name, _, _ := strings.Cut(args[max(len(args)-c.NArg()-1, 0)], "="); isRuntimeFlag(name) {
			return usageError("%s is a flag of the runtime; put it after the program", name)
		}
		return err
	}
	if !c.given("n") || c.NArg() == 0 {
		return usageError("run needs a number of ranks and a program, as in: sluice run -n 4 -- ./app")
	}
	return launchJob(launch.Config{
		Ranks: *ranks, Nodes: *nodes, Program: c.Arg(0), Args: c.Args()[1:],
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}, *store)
}

// isRuntimeFlag reports whether Init treats a flag as its own, whether or not the flag is valid.
func isRuntimeFlag(name string) bool {
	parsed, err := flags.Parse(flags.Defaults(), "", []string{name})
	return err != nil || len(parsed.Rest) == 0
}

func launchJob(config launch.Config, store history.Store) error {
	if config.Nodes == 0 {
		return usageError("-nodes 0: use 1 to the number of ranks")
	}
	config.AfterVerdict = func(verdicts []rendezvous.Evidence) []string { return storeVerdicts(store, verdicts) }
	status, err := launch.Run(context.Background(), config)
	switch {
	case errors.Is(err, launch.ErrUsage):
		return usageError("%w", err)
	case err != nil:
		return err
	case status != 0:
		return jobStatus(status)
	}
	return nil
}
