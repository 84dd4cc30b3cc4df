package launch

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/job/rendezvous"
)

// rankMain is a program that takes its steps from its arguments. A step is
// NAME or NAME=ARGUMENT, and with RANK: before it, is for that rank only.
func rankMain(steps []string) int {
	job, err := rendezvous.Detect(context.Background(), os.Getenv)
	must(err)
	exchange := func(addrs string, outlives bool) [][]byte {
		allAddrs, err := job.Launcher.Exchange(context.Background(), []byte(addrs), outlives)
		must(err)
		return allAddrs
	}
	var caught chan os.Signal
	for _, step := range steps {
		if rank, rest, ok := strings.Cut(step, ":"); ok {
			if rank != strconv.Itoa(job.Rank) {
				continue
			}
			step = rest
		}
		name, argument, _ := strings.Cut(step, "=")
		number, _ := strconv.Atoi(argument)
		switch name {
		case "join":
			exchange("", argument == "outlives")
		case "init":
			exchange("", true)
			job.Started(argument, 0)
		case "close":
			must(job.Launcher.Close())
		case "fork": // Leaves a child that holds every descriptor.
			forkSleeper()
		case "say":
			fmt.Println(argument)
		case "verdict", "fatal":
			job.Launcher.Verdict([]int{number}, name == "fatal")
		case "fate": // Waits for that rank to end.
			tick := time.Tick(time.Millisecond)
			reason, known := job.Launcher.Fate(number)
			for ; !known; reason, known = job.Launcher.Fate(number) {
				<-tick
			}
			fmt.Println(reason)
		case "catch":
			caught = catch(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
		case "signal":
			fmt.Println(<-caught)
		case "peek": // Opens a descriptor of each rank, as shared memory does.
			fd, err := unix.MemfdCreate("peek", unix.MFD_CLOEXEC)
			must(err)
			for _, path := range exchange(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd), false) {
				_, err := os.ReadFile(string(path))
				must(err)
			}
			exchange("", false)
		case "stop":
			proc.StopSelf()
		case "die":
			send(os.Getpid(), unix.SIGKILL)
			fallthrough
		case "hang":
			<-time.After(never)
		case "exit":
			return number
		default:
			panic("unknown step " + step)
		}
	}
	return 0
}
