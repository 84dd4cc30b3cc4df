//go:build cgo

package ucx

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/transport"
)

const (
	// gpuPutMinor is the first UCX version whose default protocols support RDMA writes of a GPU's memory.
	gpuPutMinor = 16
	// testWriteTime is how long TestWrite waits for its write.
	testWriteTime = 5 * time.Second
)

// support describes what a UCX and its host offer for GPUDirect.
type support struct {
	minor            int
	cuda, peerMemory bool
}

// peerMemoryModules are the kernel modules that let a NIC register a GPU's memory.
var peerMemoryModules = []string{"/sys/module/nvidia_peermem", "/sys/module/nv_peer_mem"}

func hasPeerMemory() bool {
	return slices.ContainsFunc(peerMemoryModules, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

// checkGPUDirect returns why no NIC among the devices would move a GPU's bytes itself, or nil. UCX would otherwise call
// the GPU's driver from the polling thread, with no context and with the rank's lock held. Staging is better than that.
func (s support) checkGPUDirect(devices []string) error {
	switch {
	case s.minor < gpuPutMinor:
		return fmt.Errorf("UCX 1.%d is older than 1.%d", s.minor, gpuPutMinor)
	case !s.cuda:
		return errors.New("this UCX has no CUDA support, or UCX_TLS leaves out cuda_copy")
	case checkPuts(devices) != nil:
		return checkPuts(devices)
	case !s.peerMemory:
		return errors.New("the kernel module nvidia_peermem is not loaded")
	}
	return nil
}

// noEndpoint is the endpoint of a network that neither dials nor accepts.
type noEndpoint struct{ transport.Endpoint }

func (noEndpoint) Close() error { return nil }

// TestWrite implements transport.Registrar. It uses two new networks, so that a failure harms no connection of the job.
func (n *network) TestWrite(dst, src transport.Memory) error {
	onGPU := dst.OnGPU() || src.OnGPU()
	if err := n.checkTrial(onGPU); err != nil {
		return err
	}
	var (
		ends [2]*network
		keys [2]transport.Registration
	)
	for i, memory := range []transport.Memory{src, dst} {
		t, err := New(Config{Endpoint: noEndpoint{}, Bell: transport.NewBell(), Ranks: 2, Automatic: n.config.Automatic, Ports: n.config.Ports})
		if err != nil {
			return err
		}
		defer func() { _ = t.Close() }()
		ends[i] = t.(*network)
		keys[i], err = ends[i].Register(memory)
		if err != nil {
			return err
		}
	}
	conns, err := pair(ends)
	if err != nil {
		return err
	}
	defer func() { _, _ = conns[0].Close(), conns[1].Close() }()
	if err := conns[0].CanPut(true); err != nil && onGPU {
		return err
	}
	err = fmt.Errorf("a trial put did not complete in %v", testWriteTime)
	done := false
	conns[0].Put(keys[1].Key(), 0, keys[0], src, func(result error) { err, done = result, true })
	for deadline := time.Now().Add(testWriteTime); !done && time.Now().Before(deadline); time.Sleep(100 * time.Microsecond) {
		for _, end := range ends {
			end.Poll(func(int) {})
		}
	}
	return err
}

func (n *network) checkTrial(onGPU bool) error {
	n.lifetime.RLock()
	defer n.lifetime.RUnlock()
	if err := n.start(); err != nil || !onGPU {
		return err
	}
	return n.worker.NoGPUDirect
}

// pair connects two networks of this process.
func pair(ends [2]*network) (conns [2]*conn, _ error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return conns, fmt.Errorf("make a socket pair: %w", err)
	}
	var (
		errs [2]error
		both sync.WaitGroup
	)
	for i, fd := range fds {
		both.Go(func() {
			file := os.NewFile(uintptr(fd), "trial")
			s, err := net.FileConn(file)
			_ = file.Close()
			if err != nil {
				errs[i] = err
				return
			}
			_ = s.SetDeadline(time.Now().Add(testWriteTime)) // It fails only once s is closed.
			opened, err := ends[i].Open(s, 1-i, i == 0)
			conns[i], _ = opened.(*conn)
			errs[i] = err
		})
	}
	both.Wait()
	return conns, cmp.Or(errs[:]...)
}
