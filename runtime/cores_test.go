package runtime

import "testing"

func TestOnlyRanksThatShareCoresAreRivals(t *testing.T) {
	bound := func(machine string, cpus ...int) card {
		c := card{machine: machine, cores: cores{count: max(len(cpus), 1)}}
		for _, cpu := range cpus {
			c.cores.allowed.Set(cpu)
		}
		return c
	}
	for name, c := range map[string]struct {
		cards []card
		want  int
	}{
		"a core each":     {[]card{bound("a", 0), bound("a", 1), bound("a", 64)}, 1},
		"two to a socket": {[]card{bound("a", 64, 65), bound("a", 0, 1), bound("a", 64, 65), bound("a", 0, 1)}, 2},
		"another machine": {[]card{bound("a", 0), bound("b", 0)}, 1},
		"unknown cores":   {[]card{bound("a", 0), bound("a"), bound("b")}, 2},
	} {
		if got := (roster{cards: c.cards}).rivals(&c.cards[0]); got != c.want {
			t.Errorf("%s: %d rivals, want %d", name, got, c.want)
		}
	}
	if own := ownCores(); own.allowed.Count() == 0 || !own.overlap(&own) {
		t.Errorf("this process has the cores %+v", own)
	}
}
