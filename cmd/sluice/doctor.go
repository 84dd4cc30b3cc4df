package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sluice/sluice/internal/cli/doctor"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/runtime"
)

const doctorHelp = `usage: sluice doctor [-n 3] [-nodes 2] [-size 64MiB] [-time 100ms] [-json] [RUNTIME FLAGS]

This command prints the GPUs, transports and limits that it finds, and the reason for
anything that is missing. It shows the connections between hosts, with their rates. It
then verifies a copy over every path, and prints the speed of that copy beside a
baseline, such as memcpy or a plain CUDA copy. The exit status is 1 if a copy fails.

Run by itself, it starts enough ranks to test every path of this host. Under a
launcher, it tests the paths of that job:

  sluice run -n 4 -nodes 2 -- sluice doctor
`

// doctorBuffers is how many buffers of -size bytes the job holds at once: a source, a destination, and a copy of each
// in host memory.
const doctorBuffers = 4

func doctorCommand(args []string) error {
	w := newWorkload("doctor", doctorHelp, 3, 2)
	options := doctor.Options{CopyBytes: 64 << 20}
	w.Func("size", "the bytes in each copy, `S` (default 64MiB)", func(text string) error {
		size, err := flags.ParseSize(text, 1)
		options.CopyBytes = int(size)
		if err == nil && size == 0 {
			return errors.New("use 1 or more")
		}
		return err
	})
	w.DurationVar(&options.Duration, "time", 100*time.Millisecond, "how long to measure each copy and each baseline")
	if err := w.parse(args); err != nil {
		return err
	}
	if options.Duration <= 0 {
		return usageError("-time %v: it must be above 0", options.Duration)
	}
	if err := checkFits(doctorBuffers*float64(options.CopyBytes), "-size"); err != nil {
		return err
	}
	if isRank() {
		return w.join(func(ctx context.Context, rt *runtime.Runtime) error { return runDoctor(ctx, rt, options, w.json) })
	}
	return w.launch(launch.Config{Stdout: os.Stdout, Stderr: os.Stderr, Env: spreadGPUs(args, w.ranks)})
}

// spreadGPUs returns environment variables that divide all the host's GPUs among the ranks, and give each rank at
// least two so that peer copies can be tested. It returns nil if the user has chosen the GPUs.
func spreadGPUs(args []string, ranks int) []string {
	inherited := os.Getenv("SLUICE_ARGS")
	parsed, err := flags.Parse(flags.Defaults(), inherited, args)
	if err != nil || parsed.Settings.GPUs != flags.Defaults().GPUs || ranks < 1 {
		return nil
	}
	count := doctor.CountGPUs()
	if count < 2 {
		return nil
	}
	return []string{fmt.Sprintf("SLUICE_ARGS=-ll:gpu %d %s", max((count+ranks-1)/ranks, 2), inherited)}
}

func runDoctor(ctx context.Context, rt *runtime.Runtime, options doctor.Options, json bool) error {
	text := io.Discard
	if rt.Rank() == 0 && !json {
		text = os.Stdout
	}
	report, err := doctor.Run(ctx, rt, options, text)
	if err != nil || rt.Rank() != 0 {
		return err
	}
	if json {
		err = printJSON(report)
	}
	if err == nil && !report.OK {
		return jobStatus(1)
	}
	return err
}
