package main

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/runtime"
)

// A workload is a subcommand that runs on every rank of a job. When the user starts it directly, it launches copies of
// itself as the ranks. Under a launcher such as "sluice run", it is one of the ranks.
type workload struct {
	*command
	ranks, nodes int
	json         bool
	store        *history.Store
	args         []string
	// inFlight is the value of -ll:inflight.
	inFlight int
}

func newWorkload(name, help string, ranks, nodes int) *workload {
	w := &workload{command: newCommand(name, help)}
	w.outro = "\nRuntime flags:\n" + flags.Usage()
	w.IntVar(&w.ranks, "n", ranks, "the number of ranks, `N`")
	w.IntVar(&w.nodes, "nodes", nodes, nodesHelp)
	w.BoolVar(&w.json, "json", false, "print the result as JSON")
	w.store = w.storeFlag()
	return w
}

// parse parses the command line. It also checks the runtime's flags, so that a mistake is reported once and not by
// every rank.
func (w *workload) parse(args []string) error {
	parsed, err := flags.ParseCommand(os.Getenv("SLUICE_ARGS"), args)
	if err != nil {
		return usageError("%w", err)
	}
	if err := w.command.parse(parsed.Rest); err != nil {
		return err
	}
	if w.NArg() > 0 {
		return usageError("unexpected argument %q; see %s -h", w.Arg(0), w.Name())
	}
	if !w.given("nodes") {
		w.nodes = max(min(w.nodes, w.ranks), 1)
	}
	w.args, w.inFlight = args, parsed.Settings.InFlight
	return nil
}

func isRank() bool { return rendezvous.Launched(os.Getenv) }

// launch runs this same command line as every rank of a new job.
func (w *workload) launch(config launch.Config) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	config.Ranks, config.Nodes, config.Program, config.Args = w.ranks, w.nodes, self, os.Args[1:]
	return launchJob(config, *w.store)
}

// join makes this process a rank of its job, calls work, and closes the runtime.
func (w *workload) join(work func(context.Context, *runtime.Runtime) error) error {
	ctx := context.Background()
	rt, err := runtime.Init(ctx, w.args)
	if err != nil {
		return err
	}
	if w.given("n") && w.ranks != rt.Size() {
		err = usageError("-n is %d, but the job was started with %d ranks; leave it out", w.ranks, rt.Size())
	} else {
		err = work(ctx, rt)
	}
	if closeErr := rt.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return fmt.Errorf("rank %d: %w", rt.Rank(), err)
	}
	return nil
}

// checkFits returns a usage error if the host has less memory than the job needs. A region gets its pages only on
// first use, so without this check the allocation would succeed and the kernel would later kill a process.
func checkFits(needBytes float64, flagsToLower string) error {
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return fmt.Errorf("reading the size of memory: %w", err)
	}
	if haveBytes := int64(host.Totalram) * int64(host.Unit); needBytes > float64(haveBytes) {
		return usageError("this needs %.0f MiB, and the host has %d; lower %s", needBytes/(1<<20), haveBytes>>20, flagsToLower)
	}
	return nil
}
