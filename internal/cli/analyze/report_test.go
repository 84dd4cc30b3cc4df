package analyze

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

func TestSluiceRecords(t *testing.T) {
	r := analyzed(t, sluiceLog)
	checkContains(t, r, "4 copies started, 1 completed, 1 failed, 2 stuck",
		`copy 1:3 "a \"b\"" (requested by rank 1), rank 0 gpu1 -> rank 2 host, 64 B, request, started at 0.200s`,
		`copy 1:4 "y" (requested by rank 1), rank 2 host -> rank 3 host, 16 B`,
		"In common: rank 2 is", "Sluice failed 1 stuck copy with: peer-lost: rank 2")
	if r.Advice != nil {
		t.Errorf("Realm's advice for a log of ours: %+v", r.Advice)
	}
}

func TestCopyThatAnyVerdictFailedIsStuck(t *testing.T) {
	for _, cause := range detect.Causes {
		log := strings.ReplaceAll(sluiceLog, `error="peer-lost:`, `error="`+string(cause)+":")
		checkContains(t, analyzed(t, log), "1 failed, 2 stuck", "Sluice failed 1 stuck copy with: "+string(cause)+": rank 2")
	}
}

func TestRankInCommon(t *testing.T) {
	for _, c := range []struct {
		ends    [][2]int
		common  []int
		suspect int
		says    string
	}{
		{[][2]int{{4, 1}, {2, 4}, {4, 4}}, []int{4}, 4, "rank 4 is an end of every"},
		{[][2]int{{6, 2}, {6, 2}}, []int{2, 6}, 6, "Look at rank 6 first"},
		{[][2]int{{6, 2}, {2, 6}}, []int{2, 6}, noRank, "rank 2 and rank 6 are the ends"},
		{[][2]int{{0, 1}, {1, 2}, {3, 4}}, nil, noRank, "rank 1 is an end of the most, 2"},
	} {
		log := ""
		for i, ends := range c.ends {
			log += sample{number: i, address: i, src: ends[0], dst: ends[1], channel: 9}.through(started)
		}
		r, suspect := analyzed(t, log), noRank
		if r.Suspect != nil {
			suspect = *r.Suspect
		}
		if !slices.Equal(r.CommonRanks, c.common) || suspect != c.suspect || r.Advice != nil {
			t.Errorf("%v: common %v, suspect %d, advice %v", c.ends, r.CommonRanks, suspect, r.Advice)
		}
		checkContains(t, r, c.says)
	}
}

func TestPlansOfOtherShapes(t *testing.T) {
	hop := grep("xds[0]", frozen.through(started))
	twoHops := regexp.MustCompile(`outputs=.*`).ReplaceAllString(hop, "outputs=[edge(0)] channel=6") +
		regexp.MustCompile(`inputs=\S+`).ReplaceAllString(hop, "inputs=[edge(0)]")
	for _, c := range []struct{ old, changed, says string }{
		{hop, twoHops, "rank 5 GPU_FB_MEM -> rank 14 GPU_FB_MEM, 20x10 x 16 B = 3200 B, channel 6, remote write (channel 12)"},
		{hop, "", "rank 5 -> rank 14, 20x10 x 16 B = 3200 B, started"},
		{",dense", ",sparse(3000000000000001)", "part of 20x10 x 16 B"},
		{"<17,9>", "<99999999999999999,99999>", "100000000000000002x100000, remote write"},
		{"{xplan}", "{other}", "no plan for 1 stuck copy"},
	} {
		checkContains(t, analyzed(t, strings.ReplaceAll(frozen.through(started), c.old, c.changed)), c.says)
	}
}

func TestAdvice(t *testing.T) {
	for _, c := range []struct {
		job  Job
		want int
	}{
		{Job{}, 90}, // 15 ranks, with a GPU each.
		{Job{Ranks: 32}, 192},
		{Job{Ranks: 16, GPUsPerRank: new(8), Obcount: 80}, 320},
		{Job{Ranks: 16, GPUsPerRank: new(0)}, 128}, // The formula gives just the default.
		{Job{Ranks: 16, Obcount: 96}, 192},
		{Job{Ranks: 15, GPUsPerRank: new(0), Obcount: 8}, 128},
	} {
		report, err := read(t, strings.NewReader(frozenLog)).Report(c.job)
		r := &result{Report: report}
		if err != nil || r.Advice == nil || r.Advice.Obcount != c.want {
			t.Fatalf("%+v: %v, %+v; want a count of %d", c.job, err, r, c.want)
		}
		checkContains(t, r, "likely", formula, "-gex:bindcuda 0")
		if got, want := strings.Contains(r.Text(0), "lower bound"), c.job.Ranks == 0 || c.job.GPUsPerRank == nil; got != want {
			t.Errorf("%+v: speaks of a lower bound: %v", c.job, got)
		}
	}
}

func TestFaultIsReportedInsteadOfTheAdvice(t *testing.T) {
	for line, kind := range map[string]watchdog.Cause{
		"7: mlx5_0: Transport retry counter exceeded (12)":                   watchdog.LinkFailed,
		"[1,7]<stderr>: completion with IBV_WC_RETRY_EXC_ERR":                watchdog.LinkFailed,
		"[7 - 7f00]  9.5 {6}{gpu}: error on GPU 0: CUDA_ERROR_LAUNCH_FAILED": watchdog.GPUError,
		"[7] no handle for device 2: GPU is lost.":                           watchdog.GPULost,
	} {
		r := analyzed(t, frozenLog+line+"\n"+line+"\nwill retry the launch on another GPU\n")
		checkFrozen(t, r)
		if len(r.Faults) != 1 || r.Faults[0].Kind != kind || r.Advice != nil {
			t.Errorf("%q gave %+v and the advice %+v", line, r.Faults, r.Advice)
		}
		checkContains(t, r, "2 lines from rank 7, the first at log:25")
	}
}

func TestTwoRunsDoNotHideEachOthersStuckCopies(t *testing.T) {
	later := func(log string) string { return strings.ReplaceAll(log, "   0.0", "   7.0") }
	healthy, hung := frozen.through(completed), frozen.through(started)
	for _, log := range []string{healthy + later(hung), hung + later(healthy)} {
		checkContains(t, analyzed(t, log), "2 copies started, 1 completed, 1 stuck", "several runs")
	}
}

func TestLongListIsCut(t *testing.T) {
	if text := analyzed(t, sluiceLog).Text(1); !strings.Contains(text, "and 1 more") || strings.Contains(text, "1:4") {
		t.Errorf("a limit of 1 gave:\n%s", text)
	}
}
