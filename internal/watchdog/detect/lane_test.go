package detect

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// setLanes gives each end of a sample's link its lanes, and their sums.
func (s *sample) setLanes(own, peers []snapshot.Lane) {
	for link, lanes := range map[*snapshot.Link][]snapshot.Lane{&s.link: own, &s.probe.Link: peers} {
		link.Lanes = lanes
		for _, lane := range lanes {
			link.Sent, link.Received = link.Sent+lane.Sent, link.Received+lane.Received
		}
	}
	s.self.Progress = s.link.Sent + s.link.Received
}

// busyMain returns the two ends of a main lane that delivers something in every sample.
func (s *sample) busyMain() (own, peers snapshot.Lane) {
	lane := snapshot.Lane{Sent: uint64(s.now), Received: uint64(s.now)}
	return lane, lane
}

// flapping returns a main lane that loses a connection every second, and then has its Sent taken back.
func (s *sample) flapping() snapshot.Lane {
	lane := snapshot.Lane{Sent: 9, Outages: int(s.now / time.Second), Cause: "reset"}
	if s.now%time.Second == 0 {
		lane.Sent = 4
	}
	return lane
}

func TestLaneFaultsWarnAndThenFail(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*sample)
		cause    watchdog.Cause
		culprits []int
		evidence string
	}{
		"a reset that does not heal, though nothing waits": {func(s *sample) {
			s.setLanes([]snapshot.Lane{{Reconnecting: true, Outages: 1, Cause: "reset", Tried: "dial a: refused"}}, nil)
		}, watchdog.LinkFailed, []int{1, 2}, "cannot connect to it: reset; then it tried: dial a: refused"},
		"a silence that does not heal": {func(s *sample) {
			s.link.Awaited, s.link.Sending, s.link.Owed = true, true, true
			s.setLanes([]snapshot.Lane{{Reconnecting: true, Outages: 1, Cause: "silent", Silent: true}}, nil)
		}, watchdog.LinkStalled, []int{1, 2}, "cannot connect to it: silent"},
		"a reset that was the peer's answer to silence": {func(s *sample) {
			s.setLanes([]snapshot.Lane{{Reconnecting: true, Outages: 1, Cause: "reset"}}, []snapshot.Lane{{Reconnecting: true, Silent: true}})
		}, watchdog.LinkStalled, []int{1, 2}, "cannot connect"},
		"a reset after a stall, of which the peer has yet to tell": {func(s *sample) {
			s.link.Awaited, s.link.Sending, s.link.Owed = true, true, true
			own, peers := snapshot.Lane{Sent: 9}, snapshot.Lane{Received: 4, Silent: s.now > warn+2*tick}
			if s.now > warn+tick {
				own.Outages, own.Cause = 1, "reset"
			}
			s.setLanes([]snapshot.Lane{own}, []snapshot.Lane{peers})
		}, watchdog.LinkStalled, []int{1, 2}, "received 4 of the 9 B"},
		"an outage of a peer that only others hear": {func(s *sample) {
			s.setLanes([]snapshot.Lane{{Reconnecting: true, Outages: 1, Cause: "reset"}}, nil)
			s.probe = Probe{Silence: s.now, HeardByOthersAt: s.now}
		}, watchdog.LinkFailed, []int{1, 2}, "neither data nor an answer from it: reset"},
		"a bulk lane that is down with work": {func(s *sample) {
			own, peers := s.busyMain()
			s.setLanes([]snapshot.Lane{own, {Number: 1, Reconnecting: true, Outages: 1, Cause: "reset", Unacknowledged: 9}}, []snapshot.Lane{peers})
		}, watchdog.LinkFailed, []int{1, 2}, "cannot connect to it: reset"},
		"a bulk lane that is stuck beside a busy one": {func(s *sample) {
			own, peers := s.busyMain()
			s.setLanes([]snapshot.Lane{own, {Number: 1, Sent: 9, Unacknowledged: 9}}, []snapshot.Lane{peers, {Number: snapshot.PeersLane + 1, Received: 4}})
		}, watchdog.LinkStalled, []int{1, 2}, "received 4 of the 9 B that rank 2 sent it on a bulk connection"},
		"bytes that are sent again and again": {func(s *sample) {
			s.link.Awaited, s.link.Sending = true, true
			lane := s.flapping()
			lane.Silent = true
			s.setLanes([]snapshot.Lane{lane}, []snapshot.Lane{{Received: 4}})
		}, watchdog.LinkStalled, []int{1, 2}, "received 4 of the 9 B that rank 2 sent it, and reconnecting has not helped"},
		"connections that are reset before their first byte": {func(s *sample) {
			n := int(s.now / tick)
			s.setLanes([]snapshot.Lane{{Outages: n, Fruitless: n, Cause: "reset"}}, nil)
		}, watchdog.LinkFailed, []int{1, 2}, "in a row before they delivered anything, the latest with: reset"},
		"connections that never last, while a task runs on the peer": {func(s *sample) {
			s.link.Awaited = true
			n := int(s.now / tick)
			s.setLanes([]snapshot.Lane{{Outages: n, Reconnecting: n%5 > 0, Cause: "reset"}}, nil)
		}, watchdog.LinkFailed, []int{1, 2}, "before they delivered anything, the latest with: reset"},
		"a thread that is stuck with the last buffer": {func(s *sample) {
			s.link.Awaited, s.link.Sending, s.self.Pool = true, true, snapshot.Pool{Reclaim: true, Waiting: 1}
			s.setLanes([]snapshot.Lane{{}, {Number: 1, Sent: 9, Unacknowledged: 9, Working: true}}, nil)
		}, watchdog.LockHeld, []int{2}, "a thread that moves the bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			watch(c.change, func(now time.Duration, findings []snapshot.Finding, _ []int) {
				if len(findings) == 0 && now < warn+tick {
					return
				}
				if len(findings) != 1 || now < warn {
					t.Fatalf("at %v: %+v", now, findings)
				}
				f := findings[0]
				if f.Cause != c.cause || !slices.Equal(f.Culprits, c.culprits) || !strings.Contains(f.Evidence, c.evidence) || now != timeout && f.Warning != (now < timeout) {
					t.Fatalf("at %v: %+v", now, f)
				}
			})
		})
	}
}

func TestLanesThatHealOrAreNotNeededAreNoFault(t *testing.T) {
	for name, change := range map[string]func(*sample){
		"outages that each end before the warning": func(s *sample) {
			s.link.Awaited, s.link.Sending, s.link.Owed = true, true, true
			lane := snapshot.Lane{Sent: s.slow + 1, Outages: int(s.slow), Reconnecting: s.now%(warn-time.Second) > 0}
			s.setLanes([]snapshot.Lane{lane}, []snapshot.Lane{{Received: s.slow}})
		},
		"endless resets with nothing to deliver": func(s *sample) {
			s.link.Awaited = true
			s.setLanes([]snapshot.Lane{{Outages: int(s.now / tick)}}, nil)
		},
		"connections that never last, while nothing waits": func(s *sample) {
			s.setLanes([]snapshot.Lane{{Outages: int(s.now / time.Second), Reconnecting: true}}, nil)
		},
		"fruitless connections between good ones": func(s *sample) {
			n := int(s.now / tick)
			s.setLanes([]snapshot.Lane{{Outages: n, Fruitless: n, Received: s.slow}}, nil)
		},
		"a count of fruitless connections that is long past": func(s *sample) {
			s.setLanes([]snapshot.Lane{{Outages: 5, Fruitless: 4}}, nil)
		},
		"an idle bulk lane that is down": func(s *sample) {
			s.link.Awaited = true
			s.setLanes([]snapshot.Lane{{}, {Number: 1, Reconnecting: true, Outages: 1}}, nil)
		},
		"the peer's outage, which the peer reports": func(s *sample) {
			s.link.Awaited, s.link.Owed = true, true
			s.setLanes([]snapshot.Lane{{}}, []snapshot.Lane{{Reconnecting: true}})
		},
		"the peer's stuck thread, which the peer reports": func(s *sample) {
			s.link.Awaited, s.link.Sending = true, true
			s.setLanes([]snapshot.Lane{{}, {Number: 1, Sent: 9, Unacknowledged: 9}}, []snapshot.Lane{{}, {Number: snapshot.PeersLane + 1, Working: true}})
		},
		"a thread that is slow": func(s *sample) {
			s.setLanes([]snapshot.Lane{{}, {Number: snapshot.PeersLane + 1, Working: true, Received: s.slow}}, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			wantNoFindings(t, change)
		})
	}
}

func TestOutageIsNotAnOpenConnectionToARankThatRefuses(t *testing.T) {
	watch(func(s *sample) {
		s.setLanes([]snapshot.Lane{{Sent: 9, Reconnecting: true, Outages: 1}}, nil)
		s.probe = Probe{Silence: s.now, Refusal: "refused", RefusedFor: s.now}
	}, func(now time.Duration, findings []snapshot.Finding, toProbe []int) {
		verdict := len(findings) == 1 && findings[0].Cause == watchdog.PeerStalled && !findings[0].Warning
		if verdict != (now >= shortTimeout(timeout)) || !slices.Equal(toProbe, []int{1}) {
			t.Fatalf("at %v: %+v, and probes %v", now, findings, toProbe)
		}
	})
}

func TestStuckLaneIsProbedBesideABusyOne(t *testing.T) {
	watch(func(s *sample) {
		own, _ := s.busyMain()
		s.link.Awaited = true
		s.setLanes([]snapshot.Lane{own, {Number: 1, Sent: 9, Unacknowledged: 9}}, nil)
		s.probe = Probe{}
	}, func(now time.Duration, _ []snapshot.Finding, toProbe []int) {
		if (len(toProbe) == 1) != (now > probeAfter) {
			t.Fatalf("at %v: probes %v", now, toProbe)
		}
	})
}

// follow runs a Detector for the timeout, and returns it with the times at which it asked for a new connection.
func follow(change func(*sample)) (d *Detector, reconnects []time.Duration) {
	d = NewDetector(warn, timeout)
	for now := tick; now <= timeout; now += tick {
		s := sample{now: now, self: snapshot.Snapshot{Rank: 2}, link: snapshot.Link{Peer: 1, Awaited: true}, probe: Probe{AnsweredPingAt: now}}
		change(&s)
		s.self.Links = []snapshot.Link{s.link}
		d.Observe(now, s.self, map[int]Probe{1: s.probe})
		for range d.StuckLanes() {
			reconnects = append(reconnects, now.Truncate(time.Second)/time.Second)
		}
	}
	return d, reconnects
}

func TestBytesThatAreSentAgainAreNotProgress(t *testing.T) {
	d, _ := follow(func(s *sample) { s.setLanes([]snapshot.Lane{s.flapping()}, []snapshot.Lane{{Received: 4}}) })
	if still := d.Still(timeout); still != timeout-tick || !d.Recovering(1) || len(d.SuspectLinks()) != 1 {
		t.Errorf("still for %v; recovering: %v; suspect: %v", still, d.Recovering(1), d.SuspectLinks())
	}
}

func TestWhenAStuckLaneGetsANewConnection(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*sample)
		// seconds are the times of the requests.
		seconds []time.Duration
	}{
		"ever less often": {func(*sample) {}, []time.Duration{2, 6, 14, 30, 46}},
		"later over UCX":  {func(s *sample) { s.link.Lanes[0].Network = "ucx" }, []time.Duration{5, 15, 35}},
		"a paused peer":   {func(s *sample) { s.probe.Link.Lanes[0].Paused = true }, nil},
		"a locked peer":   {func(s *sample) { s.probe.Link.Locked = true }, nil},
		"a working peer":  {func(s *sample) { s.probe.Link.Lanes[0].Working = true }, nil},
		"already dialing": {func(s *sample) { s.link.Lanes[0].Reconnecting = true }, nil},
		"nothing awaited": {func(s *sample) { s.link.Awaited = false }, nil},
		"a slow trickle":  {func(s *sample) { s.probe.Link.Lanes[0].Received = uint64(s.now / time.Second) }, nil},
		"a stopped peer that answers twice before it reads": {func(s *sample) {
			const resumes = 5 * time.Second
			switch {
			case s.now < resumes:
				s.probe.AnsweredPingAt, s.probe.Silence = tick, s.now
			case s.now < resumes+2*tick:
			default:
				s.probe.Link.Lanes[0].Received = 900
			}
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			_, got := follow(func(s *sample) {
				s.setLanes([]snapshot.Lane{{Sent: 900}}, []snapshot.Lane{{}})
				c.change(s)
			})
			if !slices.Equal(got, c.seconds) {
				t.Errorf("asked at the seconds %d, want %d", got, c.seconds)
			}
		})
	}
}
