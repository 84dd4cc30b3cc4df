//go:build !race

package clustertest

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestShellOfSrunIsNotARank(t *testing.T) {
	t.Parallel()
	needs(t, "script", "mpiexec.hydra")
	const srun = "srun --jobid=1 --overlap "
	a, slurm := newSlurm(t)
	a.run(slurm + "salloc --no-shell --nodes=2 --ntasks=4")
	// script gives srun the terminal that --pty needs.
	inTerminal := func(t *testing.T, line string) *process {
		return a.inSubtest(t).start(slurm+"script -qec '"+line+"' /dev/null", token, "TERM=dumb")
	}
	// This submits its arguments as a batch job and prints the job's output. sbatch --wait would poll slowly.
	const batch = `sh -c 'out=$(mktemp -u) && mkfifo $out && sbatch --quiet --nodes=2 --output=$out --wrap "$*" && cat $out' sh `
	for _, mpi := range []string{"none", "pmi2", "pmix"} {
		t.Run(mpi, func(t *testing.T) {
			t.Parallel()
			shell := inTerminal(t, srun+"--ntasks=4 --mpi="+mpi+" --pty bash --norc")
			for i, c := range []struct {
				launch string
				ranks  int
			}{
				{"", 1},
				{underWrapper, 1},
				{`sh -c 'for r in 0 1; do RANK=$r WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=$$ "$@" & done; wait' sh `, 2},
				{sluice(t) + "run -n 2 -- ", 2},
				{"mpiexec.hydra -launcher fork -n 4 ", 4},
				{srun + "--ntasks=2 --mpi=none " + underWrapper, 2},
				{srun + "--ntasks=2 --mpi=pmi2 ", 2},
				{srun + "--ntasks=2 --mpi=pmix ", 2},
				{"TMPDIR=" + t.TempDir() + " " + batch, 1},
				{"TMPDIR=" + t.TempDir() + " " + batch + "srun --ntasks=2 --mpi=pmi2 ", 2},
			} {
				before := len(shell.String())
				// The terminal echoes the input, so the shell must compute the text that the test waits for.
				_, err := fmt.Fprintf(shell.stdin, "%s%s </dev/null; echo ended $((%d))\n", c.launch, program(t, "printrank"), i)
				testenv.Check(t, err)
				shell.await(fmt.Sprint("ended ", i))
				wantMatches(t, shell.String()[before:], c.ranks, fmt.Sprintf(`rank \d of %d\s`, c.ranks))
			}
			_, err := io.WriteString(shell.stdin, "exit\n")
			testenv.Check(t, err)
			shell.exits(0)
		})
	}
	t.Run("a program as every task", func(t *testing.T) {
		t.Parallel()
		wantMatch(t, inTerminal(t, srun+"--ntasks=4 --mpi=pmi2 --pty timeout 100 "+program(t, "printrank")).exits(0), `rank 0 of 4\s`)
	})
}

func TestInnermostLauncherCounts(t *testing.T) {
	t.Parallel()
	needs(t, "mpiexec.hydra", "mpirun.openmpi")
	a, _ := newNetwork(t)
	const mpich, openMPI = "mpiexec.hydra -launcher fork -n ", "mpirun.openmpi --allow-run-as-root --oversubscribe -n "
	run := sluice(t) + "run -n "
	for _, pair := range [][2]string{{run, mpich}, {run, openMPI}, {mpich, run}, {openMPI, mpich}, {mpich, openMPI}} {
		wantMatches(t, a.run(pair[0]+"1 "+pair[1]+"2 "+program(t, "printrank")), 2, `^rank [01] of 2$`)
	}
	wantMatches(t, a.run(openMPI+"2 "+underWrapper+"env PMI_FD=1 PMI_RANK=0 PMI_SIZE=1 "+program(t, "printrank")), 2, `^rank [01] of 2$`)
	wantMatches(t, a.run(run+"2 "+mpich+"1 "+program(t, "printrank")), 2, `^rank 0 of 1$`)
}

// These launchers are not installed. They only set variables, so the test sets those itself.
func TestSuggestedExportMakesOneJob(t *testing.T) {
	t.Parallel()
	for name, variables := range map[string]string{
		"torchrun":        "RANK=%d WORLD_SIZE=2 MASTER_ADDR=node1 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none",
		"Flux":            "FLUX_TASK_RANK=%d FLUX_JOB_SIZE=2 FLUX_JOB_ID=f2Qx",
		"PALS":            "PALS_RANKID=%d PMI_RANK=%[1]d PMI_SIZE=2 PALS_APID=5d1c",
		"an MPI launcher": "PMI_RANK=%d PMI_SIZE=2",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := newNetwork(t)
			launch := func(env ...string) (j job) {
				for rank, h := range []*host{a, b} {
					j = append(j, h.start(program(t, "printrank"), append(strings.Fields(fmt.Sprintf(variables, rank)), env...)...))
				}
				return j
			}
			refusal := launch().exits(2)
			wantMatches(t, refusal, 2, name+` started this process as rank [01] of 2`)
			line := refusal[strings.LastIndex(refusal, "\nexport "):]
			wantMatches(t, launch(strings.Fields(a.run(":"+line+"env | grep ^SLUICE_"))...).exits(0), 2, `^rank [01] of 2$`)
		})
	}
}
