package rendezvous

import (
	"crypto/rand"
	"testing"

	"golang.org/x/sys/unix"
)

// The backlog of the reservation's socket is finite, and nothing accepts from it.
func TestProcessMayClaimItsRankAnyNumberOfTimes(t *testing.T) {
	getenv := getenvOf("SLUICE_RANK=1", "SLUICE_SIZE=2", "SLUICE_ROOT=localhost:7070", "SLUICE_TOKEN="+rand.Text())
	for n := range unix.SOMAXCONN + 3 {
		if err := Claim(getenv); err != nil {
			t.Fatalf("after %d times: %v", n, err)
		}
	}
}
