package detect

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
	tick    = 100 * time.Millisecond
	warn    = 10 * time.Second
	timeout = 60 * time.Second
)

// A sample is what rank 2 sees at one moment. Unless a test changes that, it has
// an idle link to rank 1, which answers every ping at once.
type sample struct {
	now time.Duration
	// slow grows once in a little less than warn.
	slow  uint64
	self  snapshot.Snapshot
	link  snapshot.Link
	probe Probe
}

// watch runs a Detector for twice the timeout, and calls see after each sample.
func watch(change func(*sample), see func(now time.Duration, findings []snapshot.Finding, toProbe []int)) {
	d := NewDetector(warn, timeout)
	for now := tick; now < 2*timeout; now += tick {
		s := sample{now: now, slow: uint64(now / (warn - time.Second)), self: snapshot.Snapshot{Rank: 2}, link: snapshot.Link{Peer: 1}, probe: Probe{AnsweredPingAt: now}}
		change(&s)
		s.self.Links = []snapshot.Link{s.link}
		findings, toProbe := d.Observe(now, s.self, map[int]Probe{1: s.probe})
		see(now, findings, toProbe)
	}
}

func TestDetectorNamesEachCause(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*sample)
		cause    watchdog.Cause
		culprits []int
		// A cause that is not proved is a warning until the timeout.
		proved   bool
		evidence string
	}{
		"starved pool": {func(s *sample) {
			s.self.Pool.Waiting, s.self.GPU = 1, snapshot.Work{Pending: true, Marks: s.slow}
			s.link.Awaited, s.link.Sending = true, true
		}, watchdog.OBCount, []int{2}, true, ""},
		"starved though reclaiming": {func(s *sample) { s.self.Pool = snapshot.Pool{Reclaim: true, Waiting: 1} }, watchdog.OBCount, []int{2}, true, ""},
		"lost peer": {func(s *sample) {
			s.link.Failure, s.probe.Lost, s.probe.Silence = "EOF", "rank 1 is gone: refused", s.now
		}, watchdog.PeerLost, []int{1}, true, "gone: refused"},
		"broken link": {func(s *sample) { s.link.Failure = "reset" }, watchdog.LinkFailed, []int{1, 2}, true, "failed: reset"},
		"silent peer": {func(s *sample) {
			s.link.Awaited, s.link.Sent, s.probe = true, 9, Probe{AnsweredPingAt: tick, Silence: s.now}
		}, watchdog.PeerStalled, []int{1}, false, "does not answer"},
		"peer that is alive and gets nothing through": {func(s *sample) {
			s.link.Awaited, s.probe = true, Probe{AnsweredPingAt: tick, Silence: s.now, HeardByOthersAt: s.now}
		}, watchdog.LinkStalled, []int{1, 2}, false, "neither data nor an answer"},
		"broken link to a silent peer": {func(s *sample) {
			s.link.Failure, s.probe = "reset", Probe{AnsweredPingAt: 1, Silence: s.now}
		}, watchdog.PeerStalled, []int{1}, false, "does not answer"},
		"bytes do not arrive there": {func(s *sample) {
			s.link.Awaited, s.link.Sending, s.link.Sent, s.probe.Link.Received = true, true, 9, 4
		}, watchdog.LinkStalled, []int{1, 2}, false, "rank 1 has received 4 of the 9 B"},
		"bytes do not arrive here": {func(s *sample) {
			s.link.Awaited, s.link.Received, s.probe.Link.Sent = true, 4, 9
		}, watchdog.LinkStalled, []int{1, 2}, false, "rank 2 has received 4 of the 9 B"},
		"no connection": {func(s *sample) { s.link.Awaited, s.link.Connecting = true, true }, watchdog.LinkStalled, []int{1, 2}, false, "cannot connect"},
		"no acknowledgement": {
			func(s *sample) { s.link.Awaited, s.link.Sending = true, true }, watchdog.Unknown, []int{1}, false, "does not complete",
		},
		"credit withheld for no reason": {
			func(s *sample) { s.link.Awaited, s.link.Owed = true, true }, watchdog.Unknown, []int{1}, false, "withholds credit",
		},
		"credit that does not arrive": {func(s *sample) {
			s.link.Awaited, s.link.Owed, s.probe.Link.Sent = true, true, 9
		}, watchdog.LinkStalled, []int{1, 2}, false, "rank 2 has received 0 of the 9 B"},
		"credit owed by a silent peer": {func(s *sample) {
			s.link.Awaited, s.link.Owed, s.probe = true, true, Probe{AnsweredPingAt: tick, Silence: s.now}
		}, watchdog.PeerStalled, []int{1}, false, "does not answer"},
		"stuck GPU": {func(s *sample) {
			s.self.GPU.Pending, s.self.Pool = true, snapshot.Pool{Reclaim: true, Waiting: 1}
			s.link.Awaited, s.link.Sending, s.self.GPUs = true, true, []snapshot.GPU{{Downloads: s.self.GPU}}
		}, watchdog.GPUStalled, []int{2}, false, "rank 2 gpu0: no copy from it finishes"},
		"stuck upload beside a kernel": {func(s *sample) {
			s.self.GPUs = []snapshot.GPU{{Computing: true, Uploads: snapshot.Work{Pending: true}, Downloads: snapshot.Work{Pending: true, Marks: s.slow}}}
		}, watchdog.GPUStalled, []int{2}, false, "no copy to it finishes"},
		"stuck copy that the application's stream waits for": {func(s *sample) {
			s.self.GPUs = []snapshot.GPU{{Computing: true, Idle: true, Within: snapshot.Work{Pending: true}}}
		}, watchdog.GPUStalled, []int{2}, false, "no copy or fill within it finishes"},
		"stuck driver call": {
			func(s *sample) { s.self.GPUs = []snapshot.GPU{{Calls: snapshot.Work{Pending: true}}} }, watchdog.GPUStalled, []int{2}, false, "has not returned",
		},
		"lost GPU, which gives errors too": {func(s *sample) {
			s.self.GPUs = []snapshot.GPU{{}, {Ordinal: 1, UUID: "GPU-ab", Error: "719", Lost: s.now > 3*tick, Xid: 79}}
		}, watchdog.GPULost, []int{2}, true, "rank 2 gpu1 (GPU-ab) is lost, says NVML; its last error was Xid 79"},
		"sticky error": {func(s *sample) {
			s.self.GPUs = []snapshot.GPU{{Error: "719", Uploads: snapshot.Work{Pending: true}}}
		}, watchdog.GPUError, []int{2}, true, "sticky error: 719"},
		"stuck copier": {func(s *sample) { s.self.Copier.Pending = true }, watchdog.Unknown, []int{2}, false, "threads"},
	} {
		t.Run(name, func(t *testing.T) {
			watch(c.change, func(now time.Duration, findings []snapshot.Finding, _ []int) {
				// Between the two times of each pair, either answer is right.
				quietUntil, foundFrom := warn, warn+tick
				if c.proved {
					quietUntil, foundFrom = 0, time.Second
				}
				if len(findings) == 0 && now < foundFrom {
					return
				}
				if len(findings) != 1 || now < quietUntil {
					t.Fatalf("at %v: %+v", now, findings)
				}
				f := findings[0]
				if f.Cause != c.cause || !slices.Equal(f.Culprits, c.culprits) || !strings.Contains(f.Evidence, c.evidence) ||
					now != timeout && f.Warning != (!c.proved && now < timeout) {
					t.Fatalf("at %v: %+v", now, f)
				}
			})
		})
	}
}

func TestSlowIsNotStuck(t *testing.T) {
	for name, change := range map[string]func(*sample){
		"idle":                             func(*sample) {},
		"a peer that computes":             func(s *sample) { s.link.Awaited = true },
		"a peer that answers slowly":       func(s *sample) { s.probe.Silence = s.now % warn },
		"unread bytes that nothing awaits": func(s *sample) { s.link.Sent = 9 },
		"credit behind a long task":        func(s *sample) { s.link.Awaited, s.link.Owed, s.probe.Link.Serving = true, true, true },
		"credit behind its GPU":            func(s *sample) { s.link.Awaited, s.link.Owed, s.probe.Link.Paused = true, true, true },
		"credit behind our GPU":            func(s *sample) { s.link.Awaited, s.link.Owed, s.link.Paused = true, true, true },
		"a trickle of credit": func(s *sample) {
			s.link.Awaited, s.link.Owed, s.link.Received, s.probe.Link.Sent = true, true, s.slow, s.slow
		},
		"a trickle out": func(s *sample) {
			s.link.Awaited, s.link.Sending, s.link.Sent, s.probe.Link.Received = true, true, 1000, s.slow
		},
		"a trickle in": func(s *sample) {
			s.link.Awaited, s.link.Sending, s.link.Received, s.probe.Link.Sent = true, true, s.slow, 1000
		},
		"a trickle into the peer's slow GPU": func(s *sample) {
			s.link.Awaited, s.link.Sending, s.link.Sent, s.probe.Link = true, true, 1000, snapshot.Link{Paused: true, Received: s.slow}
		},
		"our slow GPU holds up reading": func(s *sample) {
			s.link.Awaited, s.link.Paused, s.probe.Link.Sent, s.self.GPU = true, true, 1000, snapshot.Work{Pending: true, Marks: s.slow}
		},
		"our slow GPU holds the buffers": func(s *sample) {
			s.self.Pool, s.self.GPU = snapshot.Pool{Reclaim: true, Waiting: 3}, snapshot.Work{Pending: true, Marks: s.slow}
		},
		"the peer's GPU has our bytes": func(s *sample) { s.link.Awaited, s.link.Sending, s.probe.Link.OnGPU = true, true, true },
		"a long kernel":                func(s *sample) { s.self.GPUs = []snapshot.GPU{{Computing: true, Within: snapshot.Work{Pending: true}}} },
		"copies behind a free behind a kernel": func(s *sample) {
			stuck := snapshot.Work{Pending: true}
			s.self.GPUs = []snapshot.GPU{{Computing: true, Calls: stuck, Polls: stuck, Uploads: stuck, Downloads: stuck}}
		},
		"a busy pool":         func(s *sample) { s.self.Pool = snapshot.Pool{Reclaim: true, Waiting: 3, Grants: uint64(s.now)} },
		"a slow copier":       func(s *sample) { s.self.Copier = snapshot.Work{Pending: true, Marks: s.slow} },
		"work after a pause":  func(s *sample) { s.self.Copier.Pending = s.now > 2*timeout-warn },
		"stalls that recover": func(s *sample) { s.self.Copier.Pending = s.slow%2 == 0 },
	} {
		t.Run(name, func(t *testing.T) {
			wantNoFindings(t, change)
		})
	}
}

func wantNoFindings(t *testing.T, change func(*sample)) {
	t.Helper()
	watch(change, func(now time.Duration, findings []snapshot.Finding, _ []int) {
		if len(findings) > 0 {
			t.Fatalf("at %v: %+v", now, findings)
		}
	})
}

// A copy is pending from its submit, a moment before the driver call that then hangs.
func TestStuckDriverCallExplainsTheCopyThatBeganBeforeIt(t *testing.T) {
	watch(func(s *sample) {
		s.self.GPUs = []snapshot.GPU{{Downloads: snapshot.Work{Pending: true}, Polls: snapshot.Work{Pending: s.now > 3*tick}}}
	}, func(now time.Duration, findings []snapshot.Finding, _ []int) {
		if now > warn+tick && len(findings) == 0 || slices.ContainsFunc(findings, func(f snapshot.Finding) bool {
			return !strings.Contains(f.Evidence, "a driver call for a copy has not returned")
		}) {
			t.Fatalf("at %v: %+v", now, findings)
		}
	})
}

func TestPauseOfAPeerIsNotCountedAgainstItsLink(t *testing.T) {
	const wakes = timeout - time.Second
	watch(func(s *sample) {
		s.link.Awaited, s.link.Sending, s.link.Sent = true, true, 1000
		if s.now < wakes {
			s.probe = Probe{AnsweredPingAt: tick, Silence: s.now}
		} else if s.now > wakes+warn/2 {
			s.probe.Link.Received = uint64(s.now / time.Second)
		}
	}, func(now time.Duration, findings []snapshot.Finding, _ []int) {
		if now >= wakes && len(findings) > 0 {
			t.Fatalf("at %v: %+v", now, findings)
		}
	})
}

func TestPeerThatResumesGetsTimeToAnswer(t *testing.T) {
	const wakes = timeout - time.Second
	for name, sign := range map[string]Probe{"heard": {HeardAt: wakes}, "heard by others": {HeardByOthersAt: wakes}} {
		watch(func(s *sample) {
			s.link.Awaited = true
			switch {
			case s.now < wakes:
				s.probe = Probe{AnsweredPingAt: tick, Silence: s.now}
			case s.now < wakes+3*tick:
				s.probe = Probe{AnsweredPingAt: tick, Silence: s.now, HeardAt: sign.HeardAt, HeardByOthersAt: sign.HeardByOthersAt}
			}
		}, func(now time.Duration, findings []snapshot.Finding, _ []int) {
			if now >= wakes && len(findings) > 0 {
				t.Fatalf("%s, at %v: %+v", name, now, findings)
			}
		})
	}
}

func TestOnlySilentOrBrokenLinksAreProbed(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*sample)
		probed bool
	}{
		"idle":   {func(*sample) {}, false},
		"moving": {func(s *sample) { s.link.Awaited, s.link.Received = true, uint64(s.now) }, false},
		"quiet":  {func(s *sample) { s.link.Awaited = true }, true},
		"broken": {func(s *sample) { s.link.Failure = "reset" }, true},
	} {
		t.Run(name, func(t *testing.T) {
			watch(c.change, func(now time.Duration, _ []snapshot.Finding, toProbe []int) {
				if now >= time.Second && slices.Equal(toProbe, []int{1}) != c.probed {
					t.Fatalf("at %v: probes %v", now, toProbe)
				}
			})
		})
	}
}

func TestRootCausesComeFirst(t *testing.T) {
	// The timeout is shorter than warn, and so replaces it.
	d, self := NewDetector(time.Hour, time.Second), snapshot.Snapshot{Pool: snapshot.Pool{Waiting: 1}, Copier: snapshot.Work{Pending: true}, GPUs: []snapshot.GPU{{Lost: true}}}
	d.Observe(tick, self, nil)
	findings, _ := d.Observe(time.Minute, self, map[int]Probe{1: {Silence: time.Minute}, 2: {Lost: "refused"}})
	var causes []watchdog.Cause
	for _, f := range findings {
		causes = append(causes, f.Cause)
	}
	if want := []watchdog.Cause{watchdog.PeerLost, watchdog.GPULost, watchdog.OBCount, watchdog.PeerStalled, watchdog.Unknown}; !slices.Equal(causes, want) {
		t.Errorf("got %v, want %v", causes, want)
	}
}
