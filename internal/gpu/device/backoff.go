package device

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// eagerPolls lasts some tens of microseconds, enough for a small copy.
	eagerPolls = 32

	minPause = 10 * time.Microsecond
	maxPause = 20 * time.Millisecond

	// timerGrain is the least that a Go timer takes in an idle process.
	timerGrain = time.Millisecond
)

// A backoff paces the polling of an event. The driver's own waits will not do:
// they spin, or at best sleep where a new batch cannot wake them.
//
// Each pause is an eighth of the wait so far, which bounds both the delay that
// polling adds to a copy and the CPU that a stuck one costs. With no time to
// spin it reads no clock, so it also works where the clock is fake.
type backoff struct {
	spin time.Duration
	// since is when the spinning began.
	since  time.Time
	polls  int
	waited time.Duration
	timer  *time.Timer // Made on first use; stopped between pauses.
}

func (b *backoff) reset() { b.polls, b.waited, b.since = 0, 0, time.Time{} }

// spins reports whether to look again at once. Waking a locked thread takes longer than
// most copies do.
func (b *backoff) spins() bool {
	if b.spin == 0 {
		return false
	}
	if b.since.IsZero() {
		b.since = time.Now()
	}
	yield()
	return time.Since(b.since) < b.spin
}

// yield gives the core to any thread that has work and lacks one.
func yield() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// pause waits until the next poll is due. A token on wake ends it sooner,
// except during a pause far shorter than a timer can be; the stream has older
// work to run meanwhile.
func (b *backoff) pause(wake <-chan struct{}) {
	if b.polls++; b.polls <= eagerPolls {
		yield()
		return
	}
	if b.spins() {
		return
	}
	select {
	case <-wake:
		return
	default:
	}

	pause := min(max(b.waited/8, minPause), maxPause)
	if pause < timerGrain/4 {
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
