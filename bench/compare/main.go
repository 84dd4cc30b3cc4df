// Command compare measures Sluice against baselines such as Open MPI, UCX and memcpy, and prints the ratios as a
// Markdown table. bench/compare.sh builds it into the same folder as the baseline programs, and runs it.
//
//   - rows.go lists the workloads, and settings.go builds each program's command line and environment.
//   - collectives.go does both for the collectives, and bindings.go for C and Python.
//   - isolate.go moves the process into a network namespace of its own.
//   - measure.go finds each baseline's best setting, and alternates its runs with Sluice's.
//   - runner.go runs one program, and program.go parses the rate that it prints.
//   - table.go prints the table, and plot.go draws bandwidth against size.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

const help = `usage: bench/compare.sh [-n RUNS] [-t SECONDS] [-r ROWS] [-s SETTINGS] [-plot FILE] [-v]

This script runs Sluice and its baselines alternately, and prints a table of their speeds
and ratios. It runs them in a network namespace that has only a loopback interface. It
needs two CPUs, and either root or user namespaces.

`

const environmentHelp = `
Environment:
  SLUICE_BIN      the sluice program to measure; by default ./cmd/sluice is built
  OPENMPI_PREFIX  a folder with Open MPI 5 and UCX; by default micromamba installs conda-forge's
  BENCH_PYTHON    a Python with NumPy, mpi4py and Sluice; by default one is installed, with this checkout's Sluice
  BENCH_CACHE     the folder in which they are installed (default ~/.cache/sluice-bench)
  CC              the C compiler (default cc)
`

type options struct {
	runs     int
	duration time.Duration
	rows     []row
	plot     string
	verbose  bool
	// If onlyList is set, the program prints the names of the selected rows, and measures nothing.
	onlyList bool
}

func main() {
	o, err := parseOptions(os.Args[1:], os.Stdout)
	switch {
	case errors.Is(err, flag.ErrHelp):
	case err != nil:
		note("%v; see -h", err)
		os.Exit(2)
	case o.onlyList:
		for _, r := range o.rows {
			fmt.Println(r.name)
		}
	default:
		if err := run(o); err != nil {
			if !errors.Is(err, errReported) {
				note("%v", err)
			}
			os.Exit(1)
		}
	}
}

func note(format string, args ...any) { fmt.Fprintf(os.Stderr, "compare: "+format+"\n", args...) }

func parseOptions(args []string, helpOutput io.Writer) (options, error) {
	var (
		o              options
		rows, settings patterns
	)
	set := flag.NewFlagSet("compare", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.IntVar(&o.runs, "n", 5, "take the median of this many `RUNS` of each program")
	seconds := set.Float64("t", 0.3, "the timed part of each run, in `SECONDS`")
	set.Var(&rows, "r", "measure only these `ROWS`: names or patterns, as in 'tcp-1m-w8,shm-*'")
	set.Var(&settings, "s", "try only these `SETTINGS` of the baselines, as in 'mpi-ob1,ucx-*'")
	set.StringVar(&o.plot, "plot", "", "measure bandwidth against size instead of the rows, and draw it in this SVG `FILE`")
	set.BoolVar(&o.verbose, "v", false, "print each run's command and rate")
	set.BoolVar(&o.onlyList, "list", false, "only print the names of the selected rows")
	err := set.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		printHelp(helpOutput, set)
	}
	switch {
	case err != nil:
		return o, err
	case set.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; pick rows with -r", set.Arg(0))
	case o.runs < 1:
		return o, fmt.Errorf("-n %d: use a whole number from 1 up", o.runs)
	case !(*seconds >= 0.001 && *seconds <= 3600):
		return o, fmt.Errorf("-t %v: use seconds from 0.001 to 3600", *seconds)
	case o.plot != "" && (rows != nil || settings != nil):
		return o, errors.New("-plot has sizes of its own, so it does not go with -r or -s")
	}
	o.duration = time.Duration(*seconds * float64(time.Second))
	if o.plot == "" {
		o.rows, err = selectRows(table(), rows, settings)
	}
	return o, err
}

func printHelp(w io.Writer, set *flag.FlagSet) {
	fmt.Fprint(w, help)
	set.SetOutput(w)
	set.PrintDefaults()
	fmt.Fprint(w, "\nRows, and the settings of their baselines:\n")
	for _, r := range table() {
		var names []string
		for _, c := range r.baselines {
			names = append(names, c.setting)
		}
		fmt.Fprintf(w, "  %-30s %s\n", r.name, strings.Join(names, " "))
	}
	fmt.Fprint(w, environmentHelp)
}

func run(o options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if !isIsolated() {
		return rerunIsolated(ctx)
	}
	if err := prepareNetwork(); err != nil {
		return err
	}
	m, err := newMachine(o.verbose)
	if err != nil {
		return err
	}
	defer m.close()
	c := comparison{trials: min(o.runs, 2), runs: o.runs, duration: o.duration, run: m.run}
	if o.plot != "" {
		err = plotSweep(ctx, c, o.plot)
	} else {
		err = printTable(ctx, os.Stdout, c, o.rows)
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	fmt.Printf("\nMedians of %d runs of %v (least–greatest). %s\n", o.runs, o.duration, m.describe(ctx))
	return err
}

// patterns is the value of a flag that selects names. If it is nil, it selects all names.
type patterns []string

func (p *patterns) String() string { return strings.Join(*p, ",") }

func (p *patterns) Set(text string) error {
	*p = strings.Split(text, ",")
	return nil
}

func (p patterns) match(name string) bool {
	return p == nil || slices.ContainsFunc(p, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A malformed one matches nothing, which is reported.
		return matched
	})
}

// selectRows returns the selected rows, each with only the selected settings of its baseline.
func selectRows(all []row, names, settings patterns) ([]row, error) {
	for _, pattern := range names {
		if !slices.ContainsFunc(all, func(r row) bool { return patterns{pattern}.match(r.name) }) {
			return nil, fmt.Errorf("-r: no row matches %q", pattern)
		}
	}
	var rows []row
	for _, r := range all {
		if !names.match(r.name) {
			continue
		}
		r.baselines = slices.DeleteFunc(slices.Clone(r.baselines), func(c program) bool { return !settings.match(c.setting) })
		if len(r.baselines) == 0 {
			return nil, fmt.Errorf("-s: no setting of the row %s matches", r.name)
		}
		rows = append(rows, r)
	}
	return rows, nil
}
