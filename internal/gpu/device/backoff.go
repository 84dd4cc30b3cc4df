package device

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The first eagerPolls polls have no pause between them. They take some tens of microseconds, which is enough
	// for a small copy.
	eagerPolls = 32

	minPause = 10 * time.Microsecond
	maxPause = 20 * time.Millisecond

	// timerResolution is the shortest time that a Go timer takes in an idle process.
	timerResolution = time.Millisecond
)

// A backoff paces the polling of an event. We cannot use the driver's own waits, because they either spin or sleep
// where a new batch cannot wake them.
//
// Each pause is an eighth of the wait so far. That bounds both the delay that polling adds to a copy and the CPU
// time that a stuck copy costs. If spin is 0, a backoff reads no clock, so it also works under synctest.
type backoff struct {
	spin      time.Duration
	spinStart time.Time
	polls     int
	waited    time.Duration
	timer     *time.Timer // Made on first use; stopped between pauses.
}

func (b *backoff) reset() { b.polls, b.waited, b.spinStart = 0, 0, time.Time{} }

// spinOnce yields the core, and reports whether the caller should poll again without sleeping. Spinning is worthwhile
// because waking a goroutine that is locked to its thread takes longer than most copies do.
func (b *backoff) spinOnce() bool {
	if b.spin == 0 {
		return false
	}
	if b.spinStart.IsZero() {
		b.spinStart = time.Now()
	}
	yield()
	return time.Since(b.spinStart) < b.spin
}

// yield gives the core to any runnable thread that has none.
func yield() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// pause waits until the next poll is due, or until wake receives. A pause that is too short for a timer ignores
// wake, which costs little, because the stream has older work to run meanwhile.
func (b *backoff) pause(wake <-chan struct{}) {
	b.polls++
	if b.polls <= eagerPolls {
		yield()
		return
	}
	if b.spinOnce() {
		return
	}
	select {
	case <-wake:
		return
	default:
	}

	pause := min(max(b.waited/8, minPause), maxPause)
	if pause < timerResolution/4 {
		ts := unix.NsecToTimespec(int64(pause))
		_ = unix.Nanosleep(&ts, nil) // An interruption only brings the poll forward.
		b.waited += pause
		return
	}
	if b.timer == nil {
		b.timer = time.NewTimer(pause)
	} else {
		b.timer.Reset(pause)
	}
	select {
	case <-wake:
		b.timer.Stop()
	case <-b.timer.C:
		b.waited += pause
	}
}
