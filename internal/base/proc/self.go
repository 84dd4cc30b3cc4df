package proc

import (
	"os"
	"os/signal"
	goruntime "runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// StopSelf stops this process, and returns once it has been continued. Aiming
// at the calling thread is what keeps it from returning before the stop.
//
// Linux drops a SIGSTOP that process 1 of a container sends itself, so there only the
// caller waits for SIGCONT.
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
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGSTOP) // Cannot fail on oneself.
}

// Goroutine returns the number by which a stack dump names the calling goroutine.
func Goroutine() uint64 {
	var buffer [32]byte // Enough for the start of a dump: "goroutine 7 [running]:".
	header := string(buffer[:goruntime.Stack(buffer[:], false)])
	digits, _, _ := strings.Cut(strings.TrimPrefix(header, "goroutine "), " ")
	number, _ := strconv.ParseUint(digits, 10, 64)
	return number
}
