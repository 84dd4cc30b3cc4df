package runtime

import (
	"fmt"
	"testing"
)

func TestRanksDivideOnlyTheGPUsThatTheyBothSee(t *testing.T) {
	for want, visible := range map[string][][]int{
		"[00 01] [02 03] ": {{0, 1}, {2, 3}},
		"[00 01] [02] ":    {{0, 1}, {2, 1}},
		"[01] [00] ":       {{0, 1}, {0}},
	} {
		j, _ := gpuJobOf(t, spec{ranks: 2}, visible...)
		got := ""
		for _, rt := range j.ranks {
			var ends []string
			for _, info := range must(rt.GPUs()) {
				ends = append(ends, info.UUID[len(info.UUID)-2:])
			}
			got += fmt.Sprint(ends, " ")
		}
		if got != want {
			t.Errorf("ranks that see %v got the GPUs whose UUIDs end in %s, want %s", visible, got, want)
		}
	}
}
