// Package status implements "sluice status", which queries the running ranks on this host.
//
// Each rank listens on an abstract Unix socket (serve.go), which needs no file and disappears with its process. The
// kernel lists those sockets, and identifies the user at the other end of a connection. The command finds and queries
// the ranks (query.go), and then groups, diagnoses and prints them by job (survey.go), with their
// connections (connection.go).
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
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/watchdog/stacks"
	"github.com/sluice/sluice/watchdog"
)

const (
	// nameFormat makes a socket's name from the user, the job, the rank and the job's size. The 1 is the protocol's
	// version.
	nameFormat = "@sluice-status-1 %d %s %d %d"
	// serveTimeout limits one connection, and therefore how long it can delay the next.
	serveTimeout = 2 * time.Second
)

type request struct{ Stacks, AllConnections bool }

type response struct {
	RankRecord journal.RankRecord `json:"Account"`
	Stacks     []watchdog.Stack   `json:",omitempty"`
	// Connections leaves out MoreConnections others, unless all were asked for.
	Connections     []Connection `json:",omitempty"`
	MoreConnections int          `json:",omitempty"`
}

// A Server answers the status queries for one rank.
type Server struct {
	listener *net.UnixListener
	serving  sync.WaitGroup
}

// Serve answers queries from this user and from root, one at a time, with the results of getRecord and getLinks.
func Serve(getRecord func() journal.RankRecord, getLinks func() []snapshot.Link) (*Server, error) {
	identity := getRecord().Identity
	at := address{user: os.Geteuid(), job: identity.Job, rank: identity.Rank, ranks: identity.Ranks}
	listener, err := net.ListenUnix("unix", at.socket())
	if err != nil {
		return nil, err
	}
	proc.CloseSocketOnFork(listener)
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
			handle(conn, getRecord, getLinks)
		}
	})
	return s, nil
}

func handle(conn *net.UnixConn, getRecord func() journal.RankRecord, getLinks func() []snapshot.Link) {
	defer conn.Close() //nolint:errcheck // Nothing is buffered.
	proc.CloseSocketOnFork(conn)
	_ = conn.SetDeadline(time.Now().Add(serveTimeout))
	if peer, err := proc.Peer(conn); err != nil || int(peer.Uid) != os.Geteuid() && peer.Uid != 0 {
		return
	}
	var q request
	if err := json.NewDecoder(io.LimitReader(conn, 1<<10)).Decode(&q); err != nil {
		return
	}
	a := response{RankRecord: getRecord()}
	a.Connections, a.MoreConnections = listConnections(getLinks(), q.AllConnections)
	if q.Stacks {
		a.Stacks = stacks.Summarize(stacks.All())
	}
	_ = json.NewEncoder(conn).Encode(a) // It fails only if the client has gone.
}

// Close stops listening, and waits for a query that is in progress.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.serving.Wait()
}

type address struct {
	job               string
	user, rank, ranks int
}

func (a address) socket() *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf(nameFormat, a.user, a.job, a.rank, a.ranks)}
}
