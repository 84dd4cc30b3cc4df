package boot

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/pmi"
	"github.com/sluice/sluice/internal/pmix"
)

// A detector reads the job that one kind of launcher has started.
type detector func(ctx context.Context, getenv func(string) string) (Job, error)

// Launched reports whether a launcher started this process as a rank. It is
// also true of an incomplete environment, so that [Detect] gets to explain it.
func Launched(getenv func(string) string) bool { return recognize(getenv) != nil }

// Detect finds this process's place in its job. A process that no launcher started is a
// job of one rank.
func Detect(ctx context.Context, getenv func(string) string) (Job, error) {
	if detect := recognize(getenv); detect != nil {
		return detect(ctx, getenv)
	}
	return alone(""), nil
}

// recognize picks the innermost launcher, since one that runs inside another passes the
// outer one's variables on.
func recognize(getenv func(string) string) detector {
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return getenv(name) != "" })
	}
	switch {
	case has(envRank, envSize):
		return fromOwnVariables
	case has("OMPI_COMM_WORLD_SIZE"):
		return fromPMIx
	case isSlurmShell(getenv):
		return nil
	case has("PMI_FD"):
		return fromPMI
	case has("PMIX_RANK"):
		return fromPMIx
	case has(slurmSize) && !has("PMI_PORT"):
		return fromSlurm
	case has("PMI_RANK", "PMI_PORT"):
		return fromUnknown
	}
	return nil
}

func alone(origin string) Job {
	job := InProcess(1, 1)[0]
	job.Origin = origin
	return job
}

func fromPMI(ctx context.Context, getenv func(string) string) (Job, error) {
	const origin = "PMI-1"
	rank, size, err := place(getenv, "PMI_RANK", "PMI_SIZE")
	if err != nil {
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, err)
	}
	if size == 1 {
		return alone(origin), nil
	}
	progressOf(ctx).note(rank, "waiting for the launcher to answer on PMI_FD")
	c, err := pmi.Open(ctx, getenv("PMI_FD"), rank)
	if err != nil {
		return Job{}, fmt.Errorf("rank %d cannot reach its launcher: %w", rank, err)
	}
	return handedOut(origin, rank, size, c, getenv), nil
}

func fromPMIx(ctx context.Context, getenv func(string) string) (Job, error) {
	rank, _ := strconv.Atoi(getenv("PMIX_RANK")) // Only for the warning: PMIx itself has the last word.
	progressOf(ctx).note(rank, "connecting to the launcher's PMIx server")
	c, err := pmix.Open(ctx)
	switch {
	case err != nil && getenv("OMPI_COMM_WORLD_SIZE") == "" && getenv(slurmSize) != "":
		return Job{}, fmt.Errorf("%w; or do without PMIx, by srun --mpi=pmi2", err)
	case err != nil:
		return Job{}, err
	case c.Size > MaxRanks:
		return Job{}, fmt.Errorf("%w: the job has %d ranks, and the limit is %d", ErrEnvironment, c.Size, MaxRanks)
	}
	return handedOut("PMIx", c.Rank, c.Size, c, getenv), nil
}

// fromUnknown keeps each rank of a job from running as a job of its own.
func fromUnknown(context.Context, func(string) string) (Job, error) {
	return Job{}, fmt.Errorf("%w: an MPI launcher started this process, but set neither PMI_FD nor PMIX_RANK; "+
		"ask it for PMI-1 or PMIx, or give every rank %s, %s, %s and %s", ErrEnvironment, envRank, envSize, envRoot, envToken)
}
