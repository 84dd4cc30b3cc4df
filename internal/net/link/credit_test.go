package link

import (
	"testing"

	"pgregory.net/rapid"
)

func TestCreditBoundsWhatIsQueued(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		window := rapid.IntRange(1, 9).Draw(t, "window")
		sender, receiver := NewCredit(uint64(window)), NewCredit(uint64(window))
		var sent, queued, unadvertised, returned int
		totals := []uint64{0}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				for range rapid.IntRange(0, sender.Available()).Draw(t, "frames") {
					sender.Spend(1)
					if !receiver.Take(1) {
						t.Fatal("a frame with credit was refused")
					}
					sent, queued = sent+1, queued+1
				}
			},
			"release": func(t *rapid.T) {
				n := rapid.IntRange(0, queued).Draw(t, "frames")
				receiver.Release(uint64(n))
				queued, unadvertised = queued-n, unadvertised+n
			},
			"advertise": func(*rapid.T) { totals, unadvertised = append(totals, receiver.Advertise()), 0 },
			"receive credit, maybe late or again": func(t *rapid.T) {
				total := totals[len(totals)-1-rapid.IntRange(0, len(totals)-1).Draw(t, "age")]
				returned = max(returned, int(total))
				if !sender.Return(total) {
					t.Fatalf("total %d was refused", total)
				}
			},
			"": func(t *rapid.T) {
				if queued > window || sender.Available() != window-sent+returned || receiver.Released() != uint64(sent-queued) {
					t.Fatalf("sender %+v, receiver %+v", sender, receiver)
				}
				if unadvertised == window && !receiver.Urgent() || unadvertised == 0 && receiver.Urgent() {
					t.Fatalf("%d of %d owed, and Urgent is %v", unadvertised, window, receiver.Urgent())
				}
			},
		})
	})
}

func TestCreditRejectsImpossibleCounts(t *testing.T) {
	c := NewCredit(1)
	c.Take(1)
	c.Release(1)
	if c.Take(1) {
		t.Error("took a frame on credit that was never advertised")
	}
	c.Spend(1)
	if c.Return(2) || c.Available() != 0 {
		t.Error("took back more credit than was spent")
	}
	defer func() { _ = recover() }()
	c.Spend(1)
	t.Error("spent credit that was not there")
}
