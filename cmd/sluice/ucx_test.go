package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

func init() { rankPrograms["stream"] = streamCopies }

// streamCopies makes rank 0 send large copies to rank 1 until its input ends.
func streamCopies(ctx context.Context, r *ring) error {
	own, err := runtime.Alloc[byte](r.rt, r.rt.HostMemory(), 16<<20)
	if err != nil {
		return err
	}
	regions, err := runtime.AllGather(ctx, r.rt.World(), own)
	if err != nil || r.rt.Rank() != 0 {
		return err
	}
	var ended atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
		ended.Store(true)
	}()
	for round := 0; err == nil && !ended.Load(); round++ {
		err = r.rt.Wait(ctx, r.rt.Copy(ctx, regions[1], own))
		if round == 0 {
			fmt.Println("streaming")
		}
	}
	return err
}

// overUCX runs commands with one installation of UCX.
type overUCX struct{ ucxtest.Install }

func (u overUCX) command(t *testing.T, line string) *invocation {
	return sluice(t, line).with(u.Env()...).with("SLUICE_ARGS=-ll:networks ucx")
}

func TestUCX(t *testing.T) {
	ucxtest.Each(t, func(t *testing.T, install ucxtest.Install) {
		u := overUCX{install}
		testenv.AtOnce(t, map[string]func(*testing.T){
			"demo": u.demoVerifies, "obcount": u.starvedPoolIsNamed, "killed": u.killedRankIsNamed, "link": u.linkFaultIsNamed,
			"idle": u.waitingTakesNoCPU, "doctor": u.doctorDescribesIt, "variables": u.itsVariablesWork,
			"fallback": u.linkFaultFallsBackToTCP,
		})
	})
}

func (u overUCX) demoVerifies(t *testing.T) {
	if r := verifiedDemo(t, u.command(t, "demo -json -n 4 -gex:obcount 1").succeeds()); r.Paths["ucx"] != r.Completed {
		t.Errorf("the paths were %v, want only ucx", r.Paths)
	}
}

func (u overUCX) starvedPoolIsNamed(t *testing.T) {
	_, stderr := u.command(t, "demo -n 3 -gex:reclaim 0 -gex:obcount 1").exits(70)
	checkStarvedReport(t, stderr, "host", 3)
}

func startStreaming(c *invocation) *job {
	j := c.asJob(2)
	j.expect("streaming")
	return j
}

func (u overUCX) killedRankIsNamed(t *testing.T) {
	for victim := range 2 {
		j := startStreaming(u.command(t, "run -n 2 -- SELF stream"))
		j.signal(victim, unix.SIGKILL)
		checkVerdict(t, j.ends(70), watchdog.PeerLost, fmt.Sprint(victim), `was killed by SIGKILL`)
	}
}

func (u overUCX) linkFaultIsNamed(t *testing.T) {
	for _, c := range []struct {
		cause                watchdog.Cause
		args, rule, evidence string
	}{
		{watchdog.LinkStalled, "-wd:timeout 2s", "drop", `both ranks answer, but rank [01] has received \d+ of the \d+ B`},
		{watchdog.LinkFailed, "", "reject with tcp reset", `connection to it failed: .*UCX`},
	} {
		j := startStreaming(inOwnNetwork(u.command(t, "run -n 2 -- SELF stream "+c.args)))
		j.filterPackets(c.rule, j.senderConnection())
		checkVerdict(t, j.ends(70), c.cause, "0,1", c.evidence, `^  rank 0's end, on \S+: ucx [\d.]+ over tcp/lo$`)
	}
}

func (u overUCX) linkFaultFallsBackToTCP(t *testing.T) {
	for _, rule := range []string{"drop", "reject with tcp reset"} {
		j := startStreaming(inOwnNetwork(u.command(t, "run -n 2 -nodes 2 -- SELF stream").with("SLUICE_ARGS=-ll:networks ucx,tcp -wd:warn 2s")))
		j.filterPackets(rule, j.senderConnection())
		// A copy is always under way, so the job can end only over another connection.
		testenv.Check(t, j.stdin.Close())
		if stderr := j.ends(0); strings.Contains(stderr, "sluice watchdog:") {
			t.Errorf("after the rule %q, the job printed:\n%s", rule, stderr)
		}
	}
}

// cpuTicks returns the hundredths of a second for which a rank has run.
func (j *job) cpuTicks(rank int) int {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", j.ranks[rank]))
	testenv.Check(j.t, err)
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	return number(j.t, fields[11]) + number(j.t, fields[12])
}

// Rank 0 waits behind a full link, and rank 2 has nothing to do.
func (u overUCX) waitingTakesNoCPU(t *testing.T) {
	j := u.command(t, "run -n 3 -- SELF stream").asJob(3)
	j.expect("streaming")
	j.stop(1)
	before := j.cpuTicks(0) + j.cpuTicks(2)
	time.Sleep(2 * time.Second)
	// Under the race detector most of the time is the detector's.
	if ticks := j.cpuTicks(0) + j.cpuTicks(2) - before; ticks > 10 && !testenv.Race {
		t.Errorf("two waiting ranks ran for %d0 ms of 2 s", ticks)
	}
	j.signal(1, unix.SIGCONT)
	j.staysQuiet(0)
}

func (u overUCX) doctorDescribesIt(t *testing.T) {
	stdout := u.command(t, quickDoctor).succeeds()
	find(t, stdout, `^ +ucx: 1\.\d+\.\d+ over tcp/lo; no GPUDirect: .+$`)
	find(t, stdout, ` verified, 0 failed`)
}

func (u overUCX) itsVariablesWork(t *testing.T) {
	// The device's name appears in UCX's own log, which must go to standard error.
	stdout, stderr := u.command(t, "demo -n 2").with("UCX_NET_DEVICES=nonesuch0").exits(2)
	if strings.Contains(stdout, "nonesuch0") || !strings.Contains(stderr, "nonesuch0") || !strings.Contains(stderr, "check UCX_TLS and UCX_NET_DEVICES") {
		t.Errorf("with no such device, the output is:\n%s\nand the errors are:\n%s", stdout, stderr)
	}
}

func TestUCXIsLoadedOnlyOnRequest(t *testing.T) {
	broken := t.TempDir()
	testenv.Check(t, os.WriteFile(filepath.Join(broken, "libucp.so.0"), nil, 0o600))
	_, stderr := sluice(t, "demo -n 1 -ll:networks ucx").with("LD_LIBRARY_PATH=" + broken).exits(2)
	find(t, stderr, `-ll:networks asks for ucx on rank 0: (cannot load UCX: .*LD_LIBRARY_PATH|.* without cgo)`)
	_, stderr = sluice(t, "demo -n 1 -ll:networks ucx -ll:tls 1").exits(2)
	find(t, stderr, `-ll:tls cannot encrypt`)

	j := startStreaming(sluice(t, "run -n 2 -nodes 2 -- SELF stream"))
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", j.ranks[0]))
	testenv.Check(t, err)
	if bytes.Contains(maps, []byte("libuc")) {
		t.Error("a job of one machine has loaded UCX")
	}
	j.staysQuiet(0)
}
