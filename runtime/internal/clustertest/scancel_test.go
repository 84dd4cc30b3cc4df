//go:build !race

package clustertest

import "testing"

// Slurm wakes the stopped rank before it kills the job, and does not kill all ranks at the same instant.
func TestCanceledJobLeavesItsEvidence(t *testing.T) {
	t.Parallel()
	a, slurm := newSlurm(t)
	slurm += "cd " + t.TempDir() + "; "
	job := a.start(slurm + "srun --mpi=pmi2 --nodes=2 --ntasks=4 " + program(t, "stopper"))
	job.await("for the evidence, run: sluice report ")
	a.run(slurm + "scancel 1")
	job.fails()
	wantMatch(t, a.run(slurm+sluice(t)+"report"), `\Asluice report: cause=peer-stalled culprit=3\n(?s:.*)^  rank 3 \(pid \d+ on node2\)`)
}
