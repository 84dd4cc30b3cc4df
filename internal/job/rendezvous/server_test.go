package rendezvous

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func serve(t *testing.T, size, nodes int) (*Server, []Job) {
	t.Helper()
	s, err := Listen(size, nodes)
	testenv.Check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	jobs := make([]Job, size)
	for rank := range jobs {
		jobs[rank] = jobOf(t, s, rank)
	}
	return s, jobs
}

// jobOf returns the Job of a process that the Server's launcher started as rank, with changes to its environment.
func jobOf(t *testing.T, s *Server, rank int, changes ...string) Job {
	t.Helper()
	job, err := Detect(t.Context(), getenvOf(append(s.Env(rank), changes...)...))
	testenv.Check(t, err)
	t.Cleanup(func() { _ = job.Launcher.Close() })
	return job
}

func connect(t *testing.T, s *Server) net.Conn {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "unix", s.listener.Addr())
	testenv.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestManyRanks(t *testing.T) {
	_, jobs := serve(t, 220, 4)
	exchangeAll(t, jobs, 0)
}

func TestRankExitsWithoutJoining(t *testing.T) {
	s, jobs := serve(t, 3, 1)
	waiting := startExchange(t.Context(), jobs[0])
	s.RankExited(2, "exited with status 3")
	testenv.WantError(t, <-waiting, "rank 2 exited with status 3")
	s.RankExited(0, "exited with status 1")
	testenv.WantError(t, <-startExchange(t.Context(), jobs[1]), "rank 2 exited with status 3")

	for rank, want := range map[int]string{-1: "", 0: "exited with status 1", 1: "", 2: "exited with status 3", 3: ""} {
		if got, known := jobs[1].Launcher.Fate(rank); got != want || known != (want != "") {
			t.Errorf("Fate(%d) = %q, %v; want %q", rank, got, known, want)
		}
	}
}

func TestRankThatGaveUpIsNotBlamed(t *testing.T) {
	s, jobs := serve(t, 3, 1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testenv.WantError(t, <-startExchange(ctx, jobs[0]), "ranks 1-2 did not join")
	s.RankExited(0, "exited with status 1")
	testenv.WantError(t, <-startExchange(t.Context(), jobs[1]), "ranks 1-2 did not join the job: rank 0 gave up")
}

func TestRankJoinsTwice(t *testing.T) {
	s, jobs := serve(t, 2, 1)
	a, b := startExchange(t.Context(), jobs[0]), startExchange(t.Context(), jobOf(t, s, 0))
	var err error
	select {
	case err = <-a:
		a = b
	case err = <-b:
	}
	testenv.WantError(t, err, "rank 0 joined the job twice")
	if err1, err0 := <-startExchange(t.Context(), jobs[1]), <-a; err0 != nil || err1 != nil {
		t.Errorf("the proper ranks got %v and %v", err0, err1)
	}
}

func TestNewProcessesJoinANewRound(t *testing.T) {
	s, jobs := serve(t, 4, 1)
	for round := range 20 {
		exchangeAll(t, jobs, round)
		for rank := range jobs {
			_ = jobs[rank].Launcher.Close()
			jobs[rank] = jobOf(t, s, rank)
		}
	}
}

func TestMismatchesAreExplained(t *testing.T) {
	s, _ := serve(t, 2, 1)
	testenv.WantError(t, <-startExchange(t.Context(), jobOf(t, s, 0, "SLUICE_TOKEN=other")), "SLUICE_TOKEN is not this job's")
	testenv.WantError(t, <-startExchange(t.Context(), jobOf(t, s, 1, "SLUICE_SIZE=3")), "launcher: rank 1 has SLUICE_SIZE=3", "2 ranks")

	h := newPreface(1, 2)
	h.Version = 1
	testenv.WantError(t, clientHandshake(connect(t, s), s.secret, h), "rank 1 speaks version 1", fmt.Sprint("speaks version ", wire.Version))

	_ = s.Close()
	testenv.WantError(t, <-startExchange(t.Context(), jobOf(t, s, 0)), "no launcher listens")
}

// Every release must be able to read another's preface and refusal, or it could not name a mismatch of versions.
func TestPrefaceAndRefusalArePinned(t *testing.T) {
	p := newPreface(1, 2)
	p.Version = 3
	if got, want := string(p.encode()), "sluiceup\x00\x00\x00\x03\x00\x00\x00\x01\x00\x00\x00\x02"+strings.Repeat("\x00", 48); got != want {
		t.Errorf("the preface is now %q", got)
	}
	testenv.WantError(t, awaitAccept(strings.NewReader("\x01\x00\x00\x00\x06reason")), "reason")
}

func TestUnauthenticatedConnectionsDoNotDelayStartUp(t *testing.T) {
	s, jobs := serve(t, 3, 1)
	oldest := connect(t, s)
	for range 2 * transport.MaxPendingConns(3) {
		connect(t, s)
	}
	for _, junk := range [][]byte{[]byte("GET / HTTP/1.0\r\n\r\n"), bytes.Repeat([]byte{0xff}, 999), []byte(magic)} {
		if _, err := connect(t, s).Write(junk); err != nil {
			t.Fatal(err)
		}
	}
	exchangeAll(t, jobs, 0)
	if got, _ := io.ReadAll(oldest); len(got) > 0 {
		t.Errorf("an evicted connection was sent %q", got)
	}
}

func TestBadFramesDisconnectARank(t *testing.T) {
	s, jobs := serve(t, 2, 1)
	for _, frame := range [][]byte{
		{byte(kindJoin), 0xff, 0xff, 0xff, 0xff},
		appendFrame(nil, kindJoin, nil),
		appendFrame(nil, kindJoin, make([]byte, maxAddrsBytes+2)),
		appendFrame(nil, kindVerdict, binary.BigEndian.AppendUint32([]byte{1}, 2)),
		appendFrame(nil, kindVerdict, []byte{1, 0}),
		appendFrame(nil, 99, nil),
	} {
		conn, err := dialLauncher(t.Context(), s.listener.Addr(), s.secret, 0, 2)
		testenv.Check(t, err)
		_, _ = conn.Write(frame)
		if got, _ := io.ReadAll(conn); len(got) > 0 {
			t.Errorf("frame %x was answered with %x", frame, got)
		}
		_ = conn.Close()
	}
	exchangeAll(t, jobs, 0)
	if s.State().Verdict {
		t.Error("a malformed verdict counted")
	}
}

func TestVerdictOutlastsItsSender(t *testing.T) {
	for _, joined := range []bool{false, true} {
		s, jobs := serve(t, 3, 1)
		if joined {
			exchangeAll(t, jobs, 0)
			s.RankExited(2, "was killed by SIGKILL")
		}
		jobs[0].Launcher.Verdict([]int{2, 2, -1, 3}, true)
		_ = jobs[0].Launcher.Close()
		_ = s.Close()
		r := s.State()
		if !r.Verdict || !r.Fatal || r.Exiting != 1 || slices.IndexFunc(r.Ranks, func(r RankState) bool { return r.Culprit }) != 2 {
			t.Errorf("joined %v: report %+v", joined, r)
		}
	}
}

// Each increase delays the end of the job, which a script that keeps restarting its rank must not do forever.
func TestARankCountsAsExitingOnce(t *testing.T) {
	s, jobs := serve(t, 2, 1)
	for _, rank := range []int{0, 1, 0, 0} {
		jobs[rank].Launcher.Verdict(nil, true)
	}
	for _, job := range jobs {
		_ = job.Launcher.Close()
	}
	_ = s.Close()
	if exiting := s.State().Exiting; exiting != 2 {
		t.Errorf("%d of 2 ranks are exiting", exiting)
	}
}

func TestCloseLeavesNoDescriptor(t *testing.T) {
	count := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		testenv.Check(t, err)
		return len(entries)
	}
	job := func(t *testing.T) {
		_, jobs := serve(t, 3, 1)
		exchangeAll(t, jobs, 0)
	}
	t.Run("starting the poller", job)
	before := count()
	t.Run("measured", job)
	if after := count(); after != before {
		t.Errorf("%d descriptors became %d", before, after)
	}
}

func TestOnlyRanksThatMayBeStuckAreCulprits(t *testing.T) {
	s, jobs := serve(t, 4, 1)
	exchangeAll(t, jobs, 0)
	for _, job := range jobs {
		job.Started("job", 0)
	}
	_ = jobs[3].Launcher.Close()
	jobs[0].Launcher.Verdict([]int{1, 2, 3}, false)
	<-s.Changed()
	jobs[1].Launcher.Verdict([]int{0}, false)
	_ = jobs[2].Launcher.Close()
	_ = s.Close()
	for rank, r := range s.State().Ranks {
		if r.Culprit != (rank == 1) || (r.Unclosed == 0) != (rank >= 2) {
			t.Errorf("rank %d is %+v", rank, r)
		}
	}
}
