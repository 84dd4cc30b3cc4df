package status

import (
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/observe/journal"
)

func TestLargeJobShowsItsTroubledAndBusiestConnections(t *testing.T) {
	survey := func(all bool, sent uint64) (listed []Connection, more int) {
		var links []snapshot.Link
		for peer := 1; peer < 220; peer++ {
			links = append(links, snapshot.Link{Peer: peer, Lanes: []snapshot.Lane{{Network: "tcp", Interface: "eth0", Sent: 100}}})
		}
		links[199].Lanes[0] = snapshot.Lane{Network: "tcp", Interface: "eth0", Reconnecting: true, Outages: 3}
		links[209].Lanes = append(links[209].Lanes, snapshot.Lane{Number: 1, Network: "tcp", Interface: "eth1", Sent: sent})
		return listConnections(links, all)
	}
	before, _ := survey(false, 1<<20)
	now, more := survey(false, 4<<20)
	setConnectionRates(now, before, 0.5)
	job := Job{Ranks: []Rank{{Row: journal.Row{Rank: 0}, Connections: now, MoreConnections: more}}}
	for _, line := range []string{
		`0 +200 +main +eth0 +reconnecting +0 B +0 B +0.0 +0.0 +2`, `0 +210 +out1 +eth1 +up +4 MiB +0 B +6.3 +0.0 +0`, `and 204 more, which`,
	} {
		if !regexp.MustCompile(line).MatchString(job.Text()) {
			t.Errorf("no %q in:\n%s", line, job.Text())
		}
	}
	if len(now) != listedConnections {
		t.Errorf("the rank lists %d connections", len(now))
	}

	job.allConnectionsOf = func(int) bool { return true }
	job.Ranks[0].Connections, job.Ranks[0].MoreConnections = survey(true, 0)
	if text := job.Text(); strings.Count(text, " eth") != 220 || strings.Contains(text, "more") {
		t.Errorf("want every connection in:\n%s", text)
	}
}
