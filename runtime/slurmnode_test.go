package runtime

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/watchdog/monitor"
)

func TestSlurmNodeThatWasInheritedIsDropped(t *testing.T) {
	var r roster
	for _, rank := range [][2]string{{"a", "batch"}, {"b", "batch"}, {"c", "gpu3"}, {"c", "gpu3"}, {"a", "batch"}} {
		r.cards = append(r.cards, card{machine: rank[0], monitor: monitor.Contact{SlurmNode: rank[1]}})
	}
	var got []string
	for _, contact := range r.contacts() {
		got = append(got, contact.SlurmNode)
	}
	if want := []string{"", "", "gpu3", "gpu3", ""}; !slices.Equal(got, want) {
		t.Errorf("the ranks' nodes are %q, want %q", got, want)
	}
}
