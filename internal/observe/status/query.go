package status

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/base/proc"
)

// responseTimeout is how long a rank that is not stopped may take to answer.
const responseTimeout = 1500 * time.Millisecond

// A Condition says whether a rank has answered, or why not.
type Condition string

// These are the values of Condition.
const (
	Running Condition = "running"
	Stopped Condition = "stopped" // By a signal or a debugger.
	Silent  Condition = "silent"  // It did not answer in time.
	gone    Condition = "gone"    // Its process has ended.
)

type result struct {
	address
	condition Condition
	pid       int
	response
}

// listeningRanks returns the addresses of this user's ranks, sorted by job and rank.
func listeningRanks() ([]address, error) {
	sockets, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("cannot list this host's sockets: %w", err)
	}
	var found []address
	for line := range strings.Lines(string(sockets)) {
		var a address
		_, err := fmt.Sscanf(line[max(strings.IndexByte(line, '@'), 0):], nameFormat, &a.user, &a.job, &a.rank, &a.ranks)
		if err == nil && a.user == os.Geteuid() && a.rank >= 0 && a.rank < a.ranks {
			found = append(found, a)
		}
	}
	slices.SortFunc(found, func(a, b address) int { return cmp.Or(cmp.Compare(a.job, b.job), a.rank-b.rank) })
	// The kernel also lists each connection under its listener's name.
	return slices.Compact(found), nil
}

// queryAll queries ranks in parallel. It leaves out the ranks that have ended since they were listed.
func queryAll(ranks []address, requestFor func(rank int) request) []result {
	results := make([]result, len(ranks))
	var queries sync.WaitGroup
	for i, at := range ranks {
		queries.Go(func() {
			r := &results[i]
			r.address = at
			r.condition = r.query(requestFor(at.rank))
		})
	}
	queries.Wait()
	return slices.DeleteFunc(results, func(r result) bool { return r.condition == gone })
}

func (r *result) query(q request) Condition {
	// The kernel accepts a connection even for a stopped process, until the listen backlog is full.
	conn, err := net.DialUnix("unix", nil, r.socket())
	if errors.Is(err, syscall.ECONNREFUSED) {
		return gone
	} else if err != nil {
		return Silent
	}
	defer conn.Close() //nolint:errcheck // Nothing is buffered.
	peer, err := proc.Peer(conn)
	if err != nil || int(peer.Uid) != r.user {
		// Any user can bind an abstract name, so this is not one of our ranks.
		return gone
	}
	r.pid = int(peer.Pid)
	if p, _ := proc.Read(r.pid); p.State == proc.Stopped || p.State == proc.Traced {
		return Stopped
	}
	_ = conn.SetDeadline(time.Now().Add(responseTimeout))
	err = json.NewEncoder(conn).Encode(q)
	if err == nil {
		err = json.NewDecoder(conn).Decode(&r.response)
	}
	switch {
	case err == nil:
		return Running
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return gone
	}
	return Silent
}
