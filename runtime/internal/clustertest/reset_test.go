//go:build !race

package clustertest

import (
	"strings"
	"testing"
)

const (
	// abortAll aborts every connection of a host, the watchdog's too, and lists them. The other end gets a reset.
	abortAll = `ss -HKtn state established`
	// resetSome is a firewall that answers packets at random with a reset, and so also hits attempts to reconnect.
	resetSome = `nft 'table inet resets { chain in { type filter hook input priority 0; ` +
		`meta l4proto tcp numgen random mod 40 == 0 counter reject with tcp reset; }; }'`
	countResets = `nft list table inet resets | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'`
	stopResets  = `nft delete table inet resets`
)

// eachProtection runs a test with each kind of connection, on a job whose hosts have one interface or two.
func eachProtection(t *testing.T, flags string, test func(t *testing.T, j *exactJob, a, b *host)) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags   string
		network func(*testing.T) (a, b *host)
	}{
		"plain":     {"", newNetwork},
		"TLS":       {"-ll:tls 1", newDoubleNetwork},
		"checksums": {"-gex:cksum 1 -ll:tcp_streams 2", newNetwork},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needs(t, "nft", "ss")
			a, b := c.network(t)
			j := startExactJob(t, []*host{a, b, b}, program(t, "exact")+c.flags+" "+flags)
			test(t, j, a, b)
			j.finish()
		})
	}
}

func TestResultsAreExactThroughBurstsOfResets(t *testing.T) {
	eachProtection(t, "", func(t *testing.T, j *exactJob, a, b *host) {
		const bursts, resetsPerBurst = 4, 15
		for burst := range bursts {
			h := []*host{a, b}[burst%2]
			if aborted := h.run(strings.Repeat(abortAll+"; ", 5)); !strings.Contains(aborted, "10.7.0.") {
				t.Fatalf("ss aborted no connection; the kernel needs CONFIG_INET_DIAG_DESTROY: %s", aborted)
			}
			j.step()
			h.run(resetSome)
			j.stepUntil("the firewall has sent its resets", func() bool { return h.number(countResets) >= resetsPerBurst })
			h.run(stopResets)
		}
	})
}

func TestResultsAreExactThroughAPartitionThatHeals(t *testing.T) {
	eachProtection(t, "-wd:warn 2", func(_ *testing.T, j *exactJob, _, b *host) {
		// By the time of the warning, the ranks have given up their connections.
		b.run(`nft 'table inet cut { chain in { type filter hook input priority 0; iifname "eth*" drop; }; }'`)
		j.job[0].await("sluice: warning: no progress")
		b.run(`nft delete table inet cut`)
	})
}
