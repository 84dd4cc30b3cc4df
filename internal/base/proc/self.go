package proc

import (
	"os"
	"os/signal"
	goruntime "runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// StopSelf stops this process, and returns once it has been continued. It signals the calling thread, so that it cannot
// return before the stop.
//
// Linux drops a SIGSTOP that process 1 of a container sends itself. In that case the caller waits for SIGCONT, and the
// other goroutines keep running.
func StopSelf() {
	if unix.Getpid() == 1 {
		continued := make(chan os.Signal, 1)
		signal.Notify(continued, unix.SIGCONT)
		defer signal.Stop(continued)
		<-continued
		return
	}
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGSTOP) // A process can always signal itself.
}

// Goroutine returns the calling goroutine's number, as a stack dump shows it.
func Goroutine() uint64 {
	var buffer [32]byte // Enough for the start of a dump: "goroutine 7 [running]:".
	header := string(buffer[:goruntime.Stack(buffer[:], false)])
	digits, _, _ := strings.Cut(strings.TrimPrefix(header, "goroutine "), " ")
	number, _ := strconv.ParseUint(digits, 10, 64)
	return number
}
