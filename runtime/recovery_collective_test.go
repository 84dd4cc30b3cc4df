package runtime

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/watchdog"
)

var collectiveFaults = append([]separation{{watchdog.PeerLost, func(j *job, rank, _ int) { j.kill(rank) }}}, separations...)

// TestFaultInsideEachCollectiveGetsTheRightReport gives each case one stage, one rank at fault and one placement. They
// move on with -collectives.seed, and each further 4 of -collectives.seeds make another pass.
func TestFaultInsideEachCollectiveGetsTheRightReport(t *testing.T) {
	shareCores(t)
	for pass := range max(*collectiveSeeds/4, 1) {
		turn := *collectiveSeed + pass
		for _, kind := range collectiveKinds {
			for _, elements := range []int{eagerElements, largeElements} {
				for _, fault := range collectiveFaults {
					turn++
					// The two ranks of each pair are partners in every exchange.
					pair, nodes, bytes := [][2]int{{1, 0}, {0, 2}, {4, 3}}[turn%3], []int{5, 1, 5, 2, 5}[turn%5], stages[turn%len(stages)]
					if elements == eagerElements || kind == "StartBarrier" {
						bytes = turn % 2 * 120
					}
					t.Run(fmt.Sprintf("%s of %d/%s of rank %d after %d B on %d hosts", kind, elements, fault.cause, pair[0], bytes, nodes), func(t *testing.T) {
						s := spec{ranks: 5, nodes: nodes, simBytes: 1 << 20, args: "-wd:action error -wd:timeout 2"}
						s.adjust = func(rank int, env *environment) {
							withCores(5)(rank, env)
							if fault.evicts() {
								victim(pair[0])(rank, env)
							}
						}
						simulate(t, s, func(t *testing.T, j *job) {
							defer j.abandon()
							faultInsideCollective(t, j, j.plainCall(kind, allocated, elements), fault, pair, bytes)
						})
					})
				}
			}
		}
	}
}

func (fault separation) evicts() bool {
	return fault.cause == watchdog.PeerLost || fault.cause == watchdog.PeerStalled
}

// faultInsideCollective injects a fault at the first rank of a pair, once each link has delivered some bytes of a call.
func faultInsideCollective(t *testing.T, j *job, c *collectiveCall, fault separation, pair [2]int, bytes int) {
	check(t, errors.Join(j.allToAll(8, false)...))
	culprits, survivors := []int{min(pair[0], pair[1]), max(pair[0], pair[1])}, j.ranks
	others := slices.Delete(j.ranks[0].World().Ranks(), pair[0], pair[0]+1)
	if fault.evicts() {
		culprits, survivors = pair[:1], slices.Delete(slices.Clone(j.ranks), pair[0], pair[0]+1)
	}
	var sharesHost []bool
	for rank := range j.ranks {
		sharesHost = append(sharesHost, j.pathOf(pair[0], j.zeros(rank, 1), j.zeros(pair[0], 1)) == "mapped")
	}
	j.limitReads(bytes)
	events := c.startAll(j, -1)
	synctest.Wait()
	fault.inject(j, pair[0], pair[1])
	j.limitReads(-1)
	c.apply()

	// A member may finish this call and the next with what the culprit has sent already, but not a third.
	errs, failures := make([]error, len(j.ranks)), 0
	var barriers []Event
	for _, rt := range j.ranks {
		barriers = append(barriers, rt.World().StartBarrier(bg, After(rt.World().StartBarrier(bg, After(events[rt.Rank()])))))
	}
	for _, rt := range survivors {
		wantCulprits(t, verdictOf(t, rt.Wait(bg, barriers[rt.Rank()]), fault.cause), culprits...)
		err := endsSoon(t, rt, events[rt.Rank()])
		errs[rt.Rank()] = err
		if err != nil {
			wantCulprits(t, verdictOf(t, err, fault.cause), culprits...)
			failures++
		}
	}
	// Rank 1 only gives its value to rank 0, which it has done, so the others can finish without it.
	if bytes == 0 && failures == 0 && (pair[0] != 1 || !fault.evicts()) {
		t.Error("the call succeeded everywhere, although the fault came before its first step")
	}

	// Only a stopped rank that can map a member's memory keeps that from being safe.
	for _, rt := range survivors {
		err, rank := errs[rt.Rank()], rt.Rank()
		if err == nil {
			continue
		}
		mayStillWrite := fault.cause == watchdog.PeerStalled && sharesHost[rank]
		if mayStillWrite && pending(rt, MemorySafe(err), time.Second) {
			continue
		}
		if mayStillWrite && c.kind != "AllToAllV" && c.members[c.root].dst != nil && c.members[c.root].dst.Bytes() >= 4*largeElements {
			t.Errorf("rank %d calls its regions safe, although rank %d may have their handles", rank, pair[0])
		}
		check(t, endsSoon(t, rt, MemorySafe(err)))
		c.members[rank].overwrite(j)
		errs[rank] = nil
	}
	j.plainCallOf(&collectiveCall{kind: c.kind, element: int32Elements, operator: Sum, group: "others", ranks: others}, allocated, largeElements).run(j)

	if fault.cause == watchdog.PeerStalled {
		j.hold(pair[0], false)
	}
	time.Sleep(5 * time.Second)
	for _, rt := range survivors {
		if err := errs[rt.Rank()]; err != nil {
			check(t, endsSoon(t, rt, MemorySafe(err)))
		} else {
			c.members[rt.Rank()].verify(j)
		}
		verdictOf(t, endsSoon(t, rt, c.start(rt)), fault.cause)
	}
	wantOneReport(t, j, "")
	j.each(func(rank int) error {
		if slices.Contains(survivors, j.ranks[rank]) {
			return j.ranks[rank].Close()
		}
		return nil
	})
	wantOneReport(t, j, "")
}

func TestRankThatIsAbsentFromACollectiveIsTheCulprit(t *testing.T) {
	shareCores(t)
	const ranks = 4
	for i, kind := range collectiveKinds {
		for size, elements := range []int{eagerElements, largeElements} {
			absent, name := (i+size)%ranks, fmt.Sprintf("Group.%s[", kind)
			if kind == "StartBarrier" {
				name = "Barrier"
			}
			for how, c := range map[string]struct {
				instead func(rt *Runtime, call *collectiveCall) error
				cause   watchdog.Cause
				phrase  string
			}{
				"it does something else": {func(*Runtime, *collectiveCall) error { return nil }, watchdog.AppStalled, fmt.Sprint("absent: rank ", absent)},
				"it closes": {
					func(rt *Runtime, _ *collectiveCall) error { return rt.Close() }, watchdog.CollectiveMismatch, fmt.Sprintf("rank %d called Close", absent),
				},
				"its precondition never fires": {func(rt *Runtime, call *collectiveCall) error {
					return rt.Wait(bg, call.start(rt, After(rt.NewUserEvent("forgotten").Event())))
				}, watchdog.AppStalled, `"forgotten"`},
			} {
				t.Run(fmt.Sprintf("%s of %d/%s", kind, elements, how), func(t *testing.T) {
					simulate(t, spec{ranks: ranks, args: "-wd:idle 2"}, func(t *testing.T, j *job) {
						defer j.abandon()
						call := j.plainCall(kind, allocated, elements)
						errs := j.each(func(rank int) error {
							if rank == absent {
								return c.instead(j.ranks[rank], call)
							}
							return j.ranks[rank].Wait(bg, call.start(j.ranks[rank]))
						})
						for _, err := range slices.Delete(errs, absent, absent+1) {
							report := verdictOf(t, err, c.cause)
							wantCulprits(t, report, absent)
							wantPhrases(t, report.String(), name, c.phrase)
						}
						wantOneReport(t, j, fmt.Sprintf("cause=%s culprit=%d", c.cause, absent))
					})
				})
			}
		}
	}
}

func TestCollectivesThatWaitForEachOtherGetAReport(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		first, second := j.plainCall("AllReduce", allocated, eagerElements), j.plainCall("Broadcast", allocated, largeElements)
		errs := j.asProgram(func(rt *Runtime) error {
			if rt.Rank() != 1 {
				return closeAfter(rt, rt.Wait(bg, second.start(rt, After(first.start(rt)))))
			}
			gate := rt.NewUserEvent("gate")
			reduced := first.start(rt, After(gate.Event()))
			return closeAfter(rt, rt.Wait(bg, rt.Trigger(bg, gate, After(second.start(rt))), reduced))
		})
		for _, err := range errs {
			wantPhrases(t, verdictOf(t, err, watchdog.AppStalled).String(), "Group.AllReduce[", "Group.Broadcast[", "its preconditions have fired on every member")
		}
	})
}
