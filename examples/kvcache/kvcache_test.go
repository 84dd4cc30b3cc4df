package main

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

// contiguousChecksum computes the checksum of a request's pages directly, without a cache.
func contiguousChecksum(request int) uint32 {
	model, data := rand.NewPCG(uint64(request), 0), make([]byte, requestPages*len(page{}))
	for i := range data {
		data[i] = byte(model.Uint64())
	}
	return crc32.ChecksumIEEE(data)
}

func TestEveryRequestIsDecodedFromItsOwnPages(t *testing.T) {
	const requests = batchRequests + 3
	for _, job := range []struct {
		prefill, decode, nodes int
		flags, path            string
	}{
		{1, 1, 1, "", "mapped"},
		{1, 1, 3, "-gex:obcount 1", "tcp"},
		{2, 1, 1, "-ll:inflight 1 -ll:cpu 1", "mapped"},
		{2, 3, 1, "-ll:networks tcp", "tcp"},
	} {
		t.Run(fmt.Sprintf("%+v", job), func(t *testing.T) {
			args := fmt.Sprintf("-prefill %d -requests %d %s", job.prefill, requests, job.flags)
			status, stdout, stderr := exampletest.Run(t, 1+job.prefill+job.decode, job.nodes, args)
			if status != 0 || stderr != "" {
				t.Fatalf("status %d\n%s", status, stderr)
			}
			var want strings.Builder
			for r := range requests {
				fmt.Fprintf(&want, "request %d: %d pages, rank %d host -> rank %d host by %s, checksum %08x\n",
					r, requestPages, 1+r%job.prefill, 1+job.prefill+r/job.prefill%job.decode, job.path, contiguousChecksum(r))
			}
			if stdout != want.String() {
				t.Errorf("got:\n%swant:\n%s", stdout, &want)
			}
		})
	}
}

func TestTooFewRanksIsAUsageError(t *testing.T) {
	if status, _, stderr := exampletest.Run(t, 2, 1, ""); status != 2 || !strings.Contains(stderr, "sluice run -n 3") {
		t.Errorf("status %d\n%s", status, stderr)
	}
}
