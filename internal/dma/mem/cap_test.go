package mem

import (
	"testing"

	"github.com/sluice/sluice/internal/base/cgroup"
)

// A fakeGroup is a control group that only counts.
type fakeGroup struct {
	limitBytes, usedBytes int64
	reads                 int
}

func (g *fakeGroup) guard() *capGuard {
	return &capGuard{read: func() []cgroup.Cap {
		g.reads++
		return []cgroup.Cap{{LimitBytes: g.limitBytes, RoomBytes: g.limitBytes - g.usedBytes}}
	}}
}

func (g *fakeGroup) populate(part extent) error {
	g.usedBytes += part.bytes
	return nil
}

func TestRanksThatLastSawMuchRoomDoNotOverrunACap(t *testing.T) {
	for _, limit := range []int64{1 << 30, 16 << 30, 1 << 40} {
		group := &fakeGroup{limitBytes: limit}
		ranks := make([]*capGuard, 100)
		for i := range ranks {
			ranks[i] = group.guard()
			if err := ranks[i].admit(lineBytes, group.populate); err != nil {
				t.Fatal(err)
			}
		}
		// The first rank takes all the room, and then the others want some.
		fill := func(rank *capGuard, bytes int64) {
			for granted := true; granted && group.usedBytes <= limit; {
				granted = rank.admit(bytes, group.populate) == nil
			}
		}
		for bytes := limit / 2; bytes >= 64<<10; bytes /= 2 {
			fill(ranks[0], bytes)
		}
		for _, rank := range ranks[1:] {
			fill(rank, 64<<10)
		}
		if group.usedBytes > limit {
			t.Errorf("%d B were granted under a cap of %d B", group.usedBytes, limit)
		}
	}
}

// Reading a group's statistics takes a lock that the whole host shares.
func TestCapsAreSeldomReadWhileThereIsMuchRoom(t *testing.T) {
	for bytes, count := range map[int64]int{lineBytes: 100_000, 64 << 10: 1000, 2 << 30: 1} {
		group := &fakeGroup{limitBytes: 256 << 30}
		rank := group.guard()
		for range count {
			if err := rank.admit(bytes, group.populate); err != nil {
				t.Fatal(err)
			}
		}
		if group.reads > 20 || group.usedBytes != bytes*int64(count) {
			t.Errorf("%d regions of %d B took %d reads, and got %d B", count, bytes, group.reads, group.usedBytes)
		}
	}
}
