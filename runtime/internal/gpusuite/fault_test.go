//go:build cgo

package gpusuite

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/runtime"
)

// copyForever has rank 0 copy from rank 1's GPU to rank 2's, and calls injectFault on each rank
// once that has worked.
func copyForever(r *rank, injectFault func()) {
	regions := all(r, r.onGPU(16<<20))
	step := func() error { return r.Wait(bg, r.Copy(bg, regions[2], regions[1])) }
	err := step()
	r.barrier()
	injectFault()
	for err == nil && r.Rank() == 0 {
		err = step()
	}
	os.Exit(runtime.ExitStatus(r.Close()))
}

func TestTheOwnerOfSharedMemoryIsKilled(t *testing.T) {
	job{ranks: 3, status: 70, prints: []string{"cause=peer-lost culprit=1\n"}}.run(t, func(r *rank) {
		copyForever(r, func() {
			if r.Rank() == 1 {
				r.check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
			}
		})
	})
}

func needKernels(t *testing.T) {
	t.Helper()
	if !*onHardware {
		t.Skip("the stand-in runs no kernels; the tests of package runtime inject its faults")
	}
}

func TestAKernelCrashesWhileNothingIsCopied(t *testing.T) {
	needKernels(t)
	job{ranks: 1, status: 70, prints: []string{"cause=gpu-error culprit=0\n", "Xid 31"}}.run(t, func(r *rank) {
		r.onGPU(1)
		stream := r.newStream()
		// By then NVML is watching.
		time.AfterFunc(2*time.Second, r.occupy(stream))
		r.launch(stream, "crash", 0)
		os.Exit(runtime.ExitStatus(r.Wait(bg, r.NewUserEvent("never").Event())))
	})
}

func crashKernel(t *testing.T, nodes, culprit int, verdict string) {
	t.Helper()
	needKernels(t)
	prints := []string{verdict, "CUDA_ERROR_ILLEGAL_ADDRESS", "likely the application's"}
	job{ranks: 3, nodes: nodes, status: 70, prints: prints}.run(t, func(r *rank) {
		copyForever(r, func() {
			if r.Rank() == culprit {
				r.launch(r.newStream(), "crash", 0)
			}
		})
	})
}

func TestAKernelCrashesAtAStagedSource(t *testing.T) {
	crashKernel(t, 3, 1, "cause=gpu-error culprit=1\n")
}

func TestAKernelCrashesAtAStagedDestination(t *testing.T) {
	crashKernel(t, 3, 2, "cause=gpu-error culprit=2\n")
}

func TestAKernelCrashesAtASharedSource(t *testing.T) {
	crashKernel(t, 1, 1, "cause=gpu-error culprit=1\n")
}

func TestAKernelCrashesAtASharedDestination(t *testing.T) {
	crashKernel(t, 1, 2, "cause=gpu-error culprit=2\n")
}
