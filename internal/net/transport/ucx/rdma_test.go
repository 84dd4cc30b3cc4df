//go:build cgo

package ucx

import (
	"bytes"
	"errors"
	"fmt"
	goruntime "runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
)

func TestOverRDMA(t *testing.T) {
	ucxtest.WithRDMA(t, func(t *testing.T, _ ucxtest.Install) {
		t.Run("MemoryEventsAreOff", testMemoryEventsAreOff)
		t.Run("UCXsThreadIsLikeAnyOther", testUCXsThreadIsLikeAnyOther)
		t.Run("HostMemoryIsNotPageLocked", testHostMemoryIsNotPageLocked)
		t.Run("MemoryThatTheNICLacksIsRefused", testMemoryThatTheNICLacks)
		t.Run("GPUMemoryIsRegisteredWithFarNICsToo", testFarNICs)
		t.Run("LackOfLockedMemoryIsExplained", testLackOfLockedMemory)
		t.Run("UnroutedPortCostsOneWait", testUnroutedPortCostsOneWait)
		t.Run("RankBlamesItsOwnPort", testRankBlamesItsOwnPort)
		t.Run("SuspendedPeerIsWaitedFor", testSuspendedPeerIsWaitedFor)
	})
}

// putOver copies between the networks of a pair of conns, from the first.
func putOver(t *testing.T, conns [2]*conn, dst, src transport.Memory) {
	t.Helper()
	from, err := conns[0].network.Register(src)
	testenv.Check(t, err)
	defer from.Close()
	to, err := conns[1].network.Register(dst)
	testenv.Check(t, err)
	defer to.Close()
	done := false
	conns[0].Put(to.Key(), 0, from, src, func(err error) { testenv.Check(t, err); done = true })
	for !done {
		conns[0].network.Poll(func(int) {})
		conns[1].network.Poll(func(int) {})
	}
}

func TestReusedAddressIsRegisteredAfresh(t *testing.T) {
	ucxtest.WithRDMAAfterMPI(t, func(t *testing.T, _ ucxtest.Install) {
		const size, flags = 64 << 10, unix.MAP_SHARED | unix.MAP_ANON
		conns := join(t, newNetwork(t, false), newNetwork(t, false))
		memory, err := unix.Mmap(-1, 0, 2*size, unix.PROT_NONE, flags)
		testenv.Check(t, err)
		dst, src := memory[:size], memory[size:]
		for _, letter := range []byte("ab") {
			_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&memory[0]), 2*size, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_FIXED)
			testenv.Check(t, err)
			copy(src, bytes.Repeat([]byte{letter}, size))
			putOver(t, conns, transport.Memory{Host: dst}, transport.Memory{Host: src})
			if !bytes.Equal(dst, src) {
				t.Errorf("a put of %q left %q", src[:4], dst[:4])
			}
		}
	})
}

func testHostMemoryIsNotPageLocked(t *testing.T) {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	t.Setenv(ucxtest.CUDAThreadEnv, fmt.Sprint(unix.Gettid()))
	_, err := newNetwork(t, false).Register(transport.Memory{Host: make([]byte, 1<<20)})
	testenv.Check(t, err)
	if n := ucxtest.Count(t, ucxtest.PageLocked); n != 0 {
		t.Errorf("UCX page-locked %d ranges of host memory", n)
	}
}

func asGPUMemory(host []byte) transport.Memory {
	return transport.Memory{
		Device: uintptr(unsafe.Pointer(&host[0])), DeviceBytes: int64(len(host)), InContext: func(f func()) error { f(); return nil },
	}
}

func pretendPeerMemory(t *testing.T) {
	modules := peerMemoryModules
	t.Cleanup(func() { peerMemoryModules = modules })
	peerMemoryModules = []string{t.TempDir()}
}

func testFarNICs(t *testing.T) {
	v, err := load()
	testenv.Check(t, err)
	if v.minor < nearNICsMinor {
		t.Skip("this UCX has no such setting")
	}
	pretendPeerMemory(t)
	t.Setenv("UCX_MAX_HCA_PER_GPU", "auto")
	_, err = newNetwork(t, false).Register(asGPUMemory(make([]byte, 1<<20)))
	testenv.Check(t, err)
}

func testMemoryThatTheNICLacks(t *testing.T) {
	pretendPeerMemory(t)
	n := newNetwork(t, false)
	pooled, plain, src := make([]byte, 1<<20), make([]byte, 1<<20), transport.Memory{Host: bytes.Repeat([]byte("abcd"), 1<<18)}
	t.Setenv(ucxtest.NotOnNICEnv, fmt.Sprint(asGPUMemory(pooled).Device))
	reason := "did not register the memory with rc_mlx5/mlx5_0:1"
	if n.worker.minor < gpuPutMinor {
		reason = "older than 1.16"
	} else if err := n.TestWrite(asGPUMemory(plain), src); err != nil || !bytes.Equal(plain, src.Host) {
		t.Errorf("a put into memory that the NIC has did not arrive: %v", err)
	}
	_, refusal := n.Register(asGPUMemory(pooled))
	for _, err := range []error{refusal, n.TestWrite(asGPUMemory(pooled), src), n.TestWrite(src, asGPUMemory(pooled))} {
		if err == nil || !strings.Contains(err.Error(), reason) || errors.Is(err, transport.ErrNotLocked) {
			t.Errorf("got %v, want a lasting refusal that says %q", err, reason)
		}
	}
}

func testLackOfLockedMemory(t *testing.T) {
	n := newNetwork(t, false)
	t.Setenv(ucxtest.NoLockedMemoryEnv, "1")
	_, err := n.Register(transport.Memory{Host: make([]byte, 4096)})
	if !errors.Is(err, transport.ErrNotLocked) || !strings.Contains(err.Error(), "ibv_reg_mr(length=4096) failed") {
		t.Errorf("Register: %v", err)
	}
}

func TestStartIsTriedAgainOnlyForLackOfLockedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for failure, want := range map[error]int{transport.ErrNotLocked: 2, errors.ErrUnsupported: 1, nil: 1} {
			tries := 0
			start := untilStarted(func() error { tries++; return failure })
			for _, pause := range []time.Duration{0, restartTime / 2, restartTime / 2, 0} {
				time.Sleep(pause)
				if err := start(); !errors.Is(err, failure) {
					t.Errorf("got %v, want %v", err, failure)
				}
			}
			if tries != want {
				t.Errorf("after %v there were %d tries, want %d", failure, tries, want)
			}
		}
	})
}
