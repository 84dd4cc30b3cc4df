// Package status lets a user ask the ranks on this host how they are.
//
// Each rank listens on an abstract socket, which needs no file and ends with its process.
// The kernel lists those, and says which user is at the other end of one.
package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/watchdog/stacks"
	"github.com/sluice/sluice/watchdog"
)

const (
	// nameFormat takes the user, the job, the rank and the job's size. Its number is the
	// version of what is said there.
	nameFormat = "@sluice-status-1 %d %s %d %d"
	// serveTimeout bounds one conversation, and so how long it holds up the next.
	serveTimeout = 2 * time.Second
)

type request struct{ Stacks bool }

type response struct {
	RankRecord journal.RankRecord `json:"Account"`
	Stacks     []watchdog.Stack   `json:",omitempty"`
}

// A Server answers for one rank.
type Server struct {
	listener *net.UnixListener
	serving  sync.WaitGroup
}

// Serve answers this user and root with what tell returns, one at a time.
func Serve(getRecord func() journal.RankRecord) (*Server, error) {
	identity := getRecord().Identity
	at := address{user: os.Geteuid(), job: identity.Job, rank: identity.Rank, ranks: identity.Ranks}
	listener, err := net.ListenUnix("unix", at.socket())
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener}
	s.serving.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(100 * time.Millisecond) // The process is out of descriptors.
				continue
			}
			handle(conn, getRecord)
		}
	})
	return s, nil
}

func handle(conn *net.UnixConn, getRecord func() journal.RankRecord) {
	defer conn.Close() //nolint:errcheck // Nothing is buffered.
	_ = conn.SetDeadline(time.Now().Add(serveTimeout))
	if peer, err := proc.Peer(conn); err != nil || int(peer.Uid) != os.Geteuid() && peer.Uid != 0 {
		return
	}
	var q request
	if json.NewDecoder(io.LimitReader(conn, 1<<10)).Decode(&q) != nil {
		return
	}
	a := response{RankRecord: getRecord()}
	if q.Stacks {
		a.Stacks = stacks.Summarize(stacks.All())
	}
	_ = json.NewEncoder(conn).Encode(a) // Whoever asked has left.
}

// Close waits for an answer that is under way.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.serving.Wait()
}

// An address is where a rank listens.
type address struct {
	job               string
	user, rank, ranks int
}

func (a address) socket() *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf(nameFormat, a.user, a.job, a.rank, a.ranks)}
}
