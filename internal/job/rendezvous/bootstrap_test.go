package rendezvous

import (
	"context"
	"strings"
	"testing"
)

func TestRendezvousOfOneUnderALauncherOfSeveralIsNoticed(t *testing.T) {
	for _, c := range []struct {
		size      int
		variables map[string]string
		want      string
	}{
		{1, map[string]string{envRank: "1", envSize: "2"}, "SLUICE_SIZE=2"},
		{1, map[string]string{"PMIX_RANK": "0", openMPISize: "4"}, openMPISize + "=4"},
		{1, map[string]string{envRank: "0", envSize: "1"}, ""},
		{1, nil, ""},
		{2, map[string]string{envRank: "1", envSize: "2"}, ""},
	} {
		job, err := FromAllGather(0, c.size, func(context.Context, []byte, []byte) error { return nil }, func(name string) string { return c.variables[name] })
		if err != nil || (job.Notice == "") != (c.want == "") || !strings.Contains(job.Notice, c.want) {
			t.Errorf("a size of %d with %v: the notice is %q (%v), want one with %q", c.size, c.variables, job.Notice, err, c.want)
		}
	}
}
