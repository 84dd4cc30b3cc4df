package mem

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/base/region"
)

func location(rank int32, h region.Handle, offset int64) *Location {
	var at Location
	at.Set(rank, &h, offset)
	return &at
}

// mapped returns an allocation of the owner that the peer has mapped.
func (j *job) mapped(bytes int64) region.Handle {
	h := j.alloc(bytes)
	j.pin(j.peer, h).Release()
	return h
}

func TestMoveRefusesWhatIsNotItsToTouch(t *testing.T) {
	j := newJob(t, -1)
	a, b, freed, unmapped := j.mapped(64), j.mapped(64), j.mapped(64), j.alloc(segmentBytes)
	j.must(j.owner.Free(freed, 64))
	successor := j.mapped(64)
	attached, err := j.owner.Attach(make([]byte, 64))
	j.must(err)
	foreign := b
	foreign.Incarnation++
	ref := j.pin(j.owner, a)
	defer ref.Release()
	fill(ref.Host, 1)
	for name, bad := range map[string]*Location{
		"freed": location(0, freed, 0), "unmapped": location(0, unmapped, 0), "attached": location(0, attached, 0), "foreign": location(0, foreign, 0),
		"zero":         location(0, region.Handle{Incarnation: a.Incarnation}, 0),
		"no such rank": location(2, b, 0), "negative rank": location(-1, b, 0),
		"before": location(0, b, -1), "beyond": location(0, b, 57), "wrapping": location(0, b, math.MaxInt64), "overlapping": location(0, a, 7),
	} {
		if good := location(0, a, 0); j.peer.Move(bad, good, 8) || j.peer.Move(good, bad, 8) || j.peer.CacheMove(new(CachedMove), bad, good, 8) {
			t.Errorf("%s was accepted", name)
		}
	}
	if j.peer.Move(location(0, b, 0), location(0, a, 0), -1) || !j.peer.Move(location(0, b, 56), location(0, a, 0), 8) || !j.peer.Move(location(0, a, 8), location(0, a, 0), 8) {
		t.Error("a move at a limit was misjudged")
	}
	to, other := j.pin(j.owner, b), j.pin(j.owner, successor)
	defer to.Release()
	defer other.Release()
	if !filled(ref.Host, 1) || !filled(to.Host[:56], 0) || !filled(to.Host[56:], 1) || !filled(other.Host, 0) {
		t.Errorf("the allocations hold %v, %v and %v", ref.Host, to.Host, other.Host)
	}
	if within, between := j.peer.Moves(); within != 2 || between != 0 {
		t.Errorf("counted %d and %d", within, between)
	}
}

// A move through a mapping that has gone would crash the test.
func TestUnmappingRacesMoves(t *testing.T) {
	const size, moved = segmentBytes/4 + 1, 64 << 10
	for round := range 60 {
		j := newJob(t, -1)
		dst, src := j.mapped(size), j.mapped(size)
		var movers, started sync.WaitGroup
		var succeeded atomic.Uint64
		for i := range int64(4) {
			s, to, from := []*Space{j.owner, j.peer}[i%2], location(0, dst, i*moved), location(0, src, 0)
			var cached CachedMove
			if !s.CacheMove(&cached, to, from, moved) {
				t.Fatal("no cached move")
			}
			move := cached.Move
			if i < 2 {
				move = func() bool { return s.Move(to, from, moved) }
			}
			started.Add(1)
			movers.Go(func() {
				started.Done()
				for n := 0; n < 300 && move(); n++ {
					succeeded.Add(1)
				}
			})
			defer func() {
				if move() {
					t.Errorf("round %d: a move outlived its memory", round)
				}
			}()
		}
		started.Wait()
		switch round % 3 {
		case 0:
			j.owner.Close()
			j.peer.Close()
		default:
			j.must(j.owner.Free([]region.Handle{dst, src}[round%3-1], size))
			j.owner.sweep()
			j.peer.sweep()
		}
		movers.Wait()
		own, _ := j.owner.Moves()
		if peers, _ := j.peer.Moves(); own+peers != succeeded.Load() {
			t.Fatalf("counted %d and %d of %d moves", own, peers, succeeded.Load())
		}
	}
}
