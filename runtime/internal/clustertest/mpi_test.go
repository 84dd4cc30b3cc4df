//go:build !race && cgo

package clustertest

import (
	"context"
	"fmt"
	goruntime "runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/runtime"
)

func init() { mains["withmpi"] = withMPI }

// withMPI takes the name of an MPI library, and then the calls to make, in order.
func withMPI(args []string) error {
	goruntime.LockOSThread()
	var (
		ctx = context.Background()
		mpi MPI
		rt  *runtime.Runtime
	)
	calls := map[string]func() error{
		"load":     func() error { return mpi.Load(args[0]) },
		"MPI_Init": mpi.Init,
		"MPI_Finalize": func() error {
			if err := mpi.AllGather(ctx, []byte{1}, make([]byte, mpi.Size)); err != nil {
				return err
			}
			fmt.Println("MPI has", mpi.Size, "ranks")
			return mpi.Finalize()
		},
		"Init": func() (err error) {
			rt, err = runtime.Init(ctx, nil)
			return err
		},
		"Rendezvous": func() (err error) {
			rt, err = runtime.Init(ctx, nil, runtime.Rendezvous(mpi.Rank, mpi.Size, mpi.AllGather))
			return err
		},
		"children": func() error { return parent(ctx, rt) },
		"Close": func() error {
			fmt.Println("Sluice has", rt.Size(), "ranks")
			return rt.Close()
		},
	}
	for _, name := range args[1:] {
		if err := calls[name](); err != nil {
			return err
		}
	}
	return nil
}

// These match the output of a program of two ranks. Only bothWork means success.
const (
	bothWork  = `^(MPI|Sluice) has 2 ranks$`
	initFails = `MPI_Init has taken the connection.*runtime\.Rendezvous`
	warned    = `a later MPI_Init may fail.*runtime\.Rendezvous`
)

// testWithMPI tries every order of the calls. launch starts two ranks. mpiFirst is the expected output if MPI_Init
// comes before Init, and sluiceFirst if it comes after.
func testWithMPI(t *testing.T, h *host, launch, library, mpiFirst, sluiceFirst string) {
	for calls, want := range map[string]string{
		"load MPI_Init Rendezvous Close MPI_Finalize": bothWork,
		"load MPI_Init Init Close MPI_Finalize":       mpiFirst,
		"load MPI_Init MPI_Finalize Init Close":       mpiFirst,
		"load Init MPI_Init Close MPI_Finalize":       sluiceFirst,
		"load Init MPI_Init MPI_Finalize Close":       sluiceFirst,
		"load Init Close MPI_Init MPI_Finalize":       warned,
	} {
		t.Run(strings.ReplaceAll(calls, " ", ","), func(t *testing.T) {
			t.Parallel()
			p := h.inSubtest(t).start(launch + program(t, "withmpi") + library + " " + calls)
			if want == bothWork {
				wantMatches(t, p.exits(0), 4, want)
			} else {
				wantMatch(t, p.fails(), want)
			}
		})
	}
	t.Run("children of a rank that used Rendezvous", func(t *testing.T) {
		t.Parallel()
		wantChildrenRefused(t, h.inSubtest(t).run(launch+program(t, "withmpi")+library+" load MPI_Init Rendezvous children Close MPI_Finalize"), 2)
	})
	t.Run("MPI is loaded late", func(t *testing.T) {
		t.Parallel()
		p := h.inSubtest(t).start(launch + program(t, "withmpi") + library + " Init load MPI_Init Close MPI_Finalize")
		if succeeded := p.status() == 0; succeeded != (sluiceFirst == bothWork) {
			t.Errorf("status %d:\n%s", p.status(), p)
		}
	})
	t.Run("MPI is never called", func(t *testing.T) {
		t.Parallel()
		wantMatches(t, h.inSubtest(t).run(launch+program(t, "withmpi")+library+" load Init Close"), 2, bothWork)
	})
}

func TestProgramThatAlsoUsesMPI(t *testing.T) {
	t.Parallel()
	needs(t, "mpiexec.hydra", "mpirun.openmpi")
	const mpich, openMPI, srun = "libmpich.so.12", "libmpi.so.40", "srun --jobid=1 --overlap --nodes=1 --ntasks=2 "
	a, slurm := newSlurm(t)
	a.run(slurm + "salloc --no-shell --nodes=1 --ntasks=2")
	for name, c := range map[string]struct{ launch, library, mpiFirst, sluiceFirst string }{
		"MPICH":    {"mpiexec.hydra -launcher fork -n 2 ", mpich, initFails, bothWork},
		"pmi2":     {slurm + srun + "--mpi=pmi2 ", mpich, initFails, warned},
		"Open MPI": {"TMPDIR=$(mktemp -d) mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 ", openMPI, bothWork, bothWork},
		"pmix":     {slurm + srun + "--mpi=pmix ", openMPI, bothWork, bothWork},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testWithMPI(t, a, c.launch, c.library, c.mpiFirst, c.sluiceFirst)
		})
	}
}
