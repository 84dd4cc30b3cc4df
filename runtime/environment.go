package runtime

import (
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport/ucx"
	"github.com/sluice/sluice/internal/observe/logging"
)

// spinTime is how long a wait polls before it sleeps. It is about the cost of ten sleeps and wake-ups, so a wait that
// polls in vain loses little. It is also longer than the gaps in a stream of large copies.
const spinTime = 500 * time.Microsecond

// An environment is all that a Runtime takes from its process and its host.
// Tests give each of several ranks one of its own.
type environment struct {
	job rendezvous.Job
	// ownsProcess is set if the rank is alone in its process. It then answers "sluice status", and
	// writes a journal after a warning even without -wd:journal.
	ownsProcess bool
	// args is the value of SLUICE_ARGS.
	args      string
	stderr    io.Writer
	bootID    string
	container membership.Container
	cores     membership.Cores
	spin      time.Duration
	// processorTime returns how much CPU time the process has used.
	processorTime func() time.Duration
	// cuda is the driver's library, or "" for the usual one. If sensors is nil, NVML is used.
	cuda      string
	sensors   device.Sensors
	rdmaPorts func() []string

	listen func(networks.Config) (networks.Listeners, error)
	memory mem.System
	// changeMemoryAddress, if it is set, changes where the others are told to find this rank's memory.
	changeMemoryAddress func(*memfd.Address)
	exit                func(status int)
	stop                func()
}

func processEnvironment(job rendezvous.Job) environment {
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return environment{
		job: job, args: os.Getenv("SLUICE_ARGS"), stderr: logging.Stderr(),
		bootID: strings.TrimSpace(string(bootID)), cores: membership.OwnCores(), spin: spinTime, processorTime: processorTime,
		rdmaPorts: ucx.RDMAPorts, container: membership.OwnContainer(), listen: networks.Open, exit: os.Exit, stop: proc.StopSelf, memory: mem.Kernel(),
	}
}

func processorTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Every kernel has this clock.
	return time.Duration(used.Nano())
}

func embeddedEnvironment(embedded rendezvous.EmbeddedRank) environment {
	env := processEnvironment(embedded.Job)
	env.stderr, env.exit, env.stop = embedded.Stderr, func(int) {}, func() {}
	return env
}
