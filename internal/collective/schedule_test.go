package collective

import (
	"slices"
	"testing"
)

func TestScheduleOfFiveMembers(t *testing.T) {
	both := func(member int, r role) round { return round{member: member, send: true, receive: true, role: r} }
	for index, want := range [][]round{
		{both(1, announce), both(2, swap), both(3, swap), {member: 1, send: true, role: foldOut}},
		{both(0, foldIn), {member: 0, receive: true, role: foldOut}},
		{both(0, swap), both(4, swap)},
		{both(4, swap), both(0, swap)},
		{both(3, swap), both(2, swap)},
	} {
		if got := schedule(index, 5); !slices.Equal(got, want) {
			t.Errorf("member %d has the rounds %+v, want %+v", index, got, want)
		}
	}
}

func TestEverySentStepIsReceived(t *testing.T) {
	for name, roundsOf := range map[string]func(index, size int) []round{"doubling": schedule, "star": starSchedule} {
		for size := 1; size <= 70; size++ {
			balance := map[[2]int]int{} // by sender and receiver
			for index := range size {
				for _, r := range roundsOf(index, size) {
					if r.send {
						balance[[2]int{index, r.member}]++
					}
					if r.receive {
						balance[[2]int{r.member, index}]--
					}
				}
			}
			for pair, n := range balance {
				if n != 0 || pair[0] == pair[1] {
					t.Errorf("%s of %d: member %d sends member %d %d more steps than it receives", name, size, pair[0], pair[1], n)
				}
			}
		}
	}
}

func TestAGroupIsIdentifiedByItsNameAndTheOrderOfItsRanks(t *testing.T) {
	g := NewGroup("row", []int{3, 1}, 1)
	if g.id != NewGroup("row", []int{3, 1}, 3).id || g.Index() != 1 {
		t.Error("the members disagree on the group")
	}
	if g.id == NewGroup("row", []int{1, 3}, 1).id || g.id == NewGroup("column", []int{3, 1}, 1).id {
		t.Error("different groups have the same id")
	}
}
