package analyze

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/watchdog"
)

const (
	starvedHeader = "[20 - 7fab12cd0014]    0.500000 {6}{gexobmgr}: "
	starvedText   = "Detected inevitable hang because there are not enough object buffers for GASNet to service all endpoints " +
		"on node 20. This node was configured with the option -gex:obcount to have 200 but at least one more is necessary.\n"
)

func TestRealmsOwnVerdictBringsAdvice(t *testing.T) {
	cutAfter := func(part string) string {
		return starvedHeader + starvedText[:strings.Index(starvedText, part)+len(part)] + "\n"
	}
	// For 21 ranks, the formula gives 84 without GPUs, and Realm's default is 64.
	for name, c := range map[string]struct {
		log              string
		exceeds, obcount int
	}{
		"alone":                {starvedHeader + starvedText, 200, 400},
		"without its header":   {starvedText, 200, 400},
		"after stuck copies":   {frozenLog + starvedHeader + starvedText, 200, 400},
		"before a failed link": {starvedHeader + starvedText + "7: transport retry counter exceeded\n", 200, 400},
		"cut within the rank":  {cutAfter("node 2"), 64, 84},
		"cut within the count": {cutAfter("have 200"), 64, 84},
		"with an absurd count": {starvedHeader + strings.Replace(starvedText, "200", "999999999999999999", 1), 64, 84},
	} {
		t.Run(name, func(t *testing.T) {
			r := analyzed(t, c.log)
			checkSays(t, r, "Fault obcount: ", "by its own account", "-gex:bindcuda 0")
			if a := r.Advice; a == nil || a.Ranks != 21 || a.Exceeds != c.exceeds || a.Obcount != c.obcount {
				t.Fatalf("got %+v; want %d buffers in place of %d, for 21 ranks", a, c.obcount, c.exceeds)
			}
			if f := r.Faults[0]; f.Kind != watchdog.OBCount || !slices.Equal(f.Ranks, []int{20}) || strings.Contains(r.Text(0), "likely") {
				t.Errorf("want it proved of rank 20; got:\n%s", r.Text(0))
			}
		})
	}
}
