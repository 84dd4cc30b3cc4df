// Command sluice starts jobs, measures the library and diagnoses hangs. Each subcommand has a file here, named after
// it, which parses the flags and prints the result. The work itself is done under internal/cli. command.go has the flag
// handling that all subcommands share, and workload.go starts those that run as a job (demo, bench and doctor).
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/runtime"
	_ "github.com/sluice/sluice/runtime/prometheus" // Safe here, because the command does not serve http.DefaultServeMux.
	"github.com/sluice/sluice/watchdog"
)

const usage = `Sluice runs tasks on a job's ranks, and copies data between their GPUs and host memories.

usage: sluice COMMAND [ARGUMENTS]

  demo     run and check 62,361 copies among 8 ranks
  run      start a program as the ranks of a job on this host
  bench    measure copies and tasks
  doctor   show this host's GPUs and networks, and test every path
  status   show the ranks that are running on this host, and what each is waiting for
  report   read a job's journals, and explain why the job stalled
  history  list past jobs, and the hosts that were culprits more than once
  analyze  find the stuck copies in the logs of Realm or Sluice
  version  print the version, and what this build supports

"sluice help COMMAND" describes a command, with an example. To get started, run:

  sluice demo
`

func main() {
	launch.Intercept()
	history.Intercept()
	os.Exit(exitStatus(dispatch(os.Args[1:])))
}

func dispatch(args []string) error {
	if len(args) == 0 {
		return usageError("no command\n\n%s", strings.TrimSpace(usage))
	}
	switch command, rest := args[0], args[1:]; command {
	case "run":
		return runCommand(rest)
	case "demo":
		return demoCommand(rest)
	case "bench":
		return benchCommand(rest)
	case "doctor":
		return doctorCommand(rest)
	case "status":
		return statusCommand(rest)
	case "report":
		return reportCommand(rest)
	case "history":
		return historyCommand(rest)
	case "analyze":
		return analyzeCommand(rest)
	case "version", "-version", "--version":
		return versionCommand(rest)
	case "help", "-h", "-help", "--help":
		if command == "help" && len(rest) > 0 && rest[0] != "help" {
			return dispatch(slices.Concat(rest, []string{"-h"}))
		}
		fmt.Print(usage)
		return nil
	default:
		return usageError("unknown command %q; use demo, run, bench, doctor, status, report, history, analyze or version", command)
	}
}

// A jobStatus is an error that only sets the exit status. The failure has already been printed.
type jobStatus int

func (s jobStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// exitStatus returns the exit status for err, and prints err unless the job or the watchdog has already done so.
func exitStatus(err error) int {
	var (
		status  jobStatus
		verdict *watchdog.Error
	)
	switch {
	case err == nil || errors.Is(err, flag.ErrHelp):
		return 0
	case errors.As(err, &status):
		return int(status)
	case !errors.As(err, &verdict):
		fmt.Fprintln(os.Stderr, "sluice:", err)
	}
	return runtime.ExitStatus(err)
}

func usageError(format string, args ...any) error { return fault.New(fault.Usage, format, args...) }
