package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/job/rendezvous/pmi"
	"github.com/sluice/sluice/internal/job/rendezvous/pmix"
)

// This file has the launchers that speak PMI-1 or PMIx, and so can hand out the job's secret.

const (
	pmiFD, pmiRank, pmiSize = "PMI_FD", "PMI_RANK", "PMI_SIZE"
	pmixRank, pmixNamespace = "PMIX_RANK", "PMIX_NAMESPACE"
	openMPISize             = "OMPI_COMM_WORLD_SIZE"
)

var (
	pmiIdentity = []string{pmiFD, pmiRank, pmiSize}

	// pmixLauncher leaves Slurm's own PMIx to slurmLauncher, which knows whether it is the step's.
	pmixLauncher = &launcherKind{
		present: func(getenv environ) bool {
			namespace := getenv(pmixNamespace)
			notSlurms := getenv(slurmSize) == "" || namespace != "" && !strings.HasPrefix(namespace, slurmNamespace)
			return anyOf(openMPISize, "PRTE_LAUNCHED")(getenv) || getenv(pmixRank) != "" && notSlurms
		},
		variables: []string{pmixRank, pmixNamespace, "PMIX_SERVER_URI2", openMPISize},
		size:      openMPISize,
		join:      fromOpenMPI,
	}
	pmiLauncher = &launcherKind{
		present:   func(getenv environ) bool { return hasPMISocket(getenv) && !isOuterStepsPMI(getenv) },
		variables: pmiIdentity,
		size:      pmiSize,
		join:      fromPMI,
	}
	// closedPMILauncher is one whose socket has not reached this process. It can only explain that.
	closedPMILauncher = &launcherKind{
		present: func(getenv environ) bool {
			return getenv(pmiFD) != "" && getenv(pmiSize) != "1" && !hasPMISocket(getenv) && !isOuterStepsPMI(getenv)
		},
		variables: pmiIdentity,
		size:      pmiSize,
		join:      fromPMI,
	}
	pmiPortLauncher = &launcherKind{
		present:   anyOf("PMI_PORT"),
		variables: []string{"PMI_PORT", "PMI_ID", pmiRank},
		join: func(context.Context, environ) (Job, error) {
			return Job{}, fmt.Errorf("%w: an MPI launcher started this process, but set neither PMI_FD nor PMIX_RANK; "+
				"ask it for PMI-1 or PMIx, or give every rank %s, %s, %s and %s", ErrEnvironment, envRank, envSize, envRoot, envToken)
		},
	}
)

func hasPMISocket(getenv environ) bool {
	_, err := pmi.Identify(getenv(pmiFD))
	return err == nil
}

// useRendezvous is the advice for a program that uses MPI too.
const useRendezvous = "call MPI_Init first, and give Init the option runtime.Rendezvous with MPI_Allgather"

func fromPMI(ctx context.Context, getenv environ) (Job, error) {
	const origin = "PMI-1"
	rank, size, misplaced := place(getenv, pmiRank, pmiSize)
	_, absent := pmi.Identify(getenv(pmiFD))
	switch {
	case misplaced != nil:
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, misplaced)
	case size == 1:
		return alone(origin), nil
	case pmi.MPIState() == pmi.MPIInitialized:
		return Job{}, errors.New("MPI_Init has taken the connection to the launcher, which PMI-1 cannot share; " +
			"give Init the option runtime.Rendezvous with MPI_Allgather, before MPI_Finalize")
	case absent != nil:
		return Job{}, fmt.Errorf("%w: rank %d of %d cannot reach its launcher: %w; whatever starts this program must pass that descriptor on. "+
			"If the variables are left over from another job, first run:\nunset %s %s %s", ErrEnvironment, rank, size, absent, pmiFD, pmiRank, pmiSize)
	}
	progressOf(ctx).note(rank, "waiting for the launcher to answer on PMI_FD; if the program uses MPI too, "+useRendezvous)
	c, err := pmi.Open(ctx, getenv(pmiFD), rank, isStepsPMI(getenv))
	if err != nil {
		return Job{}, fmt.Errorf("rank %d cannot reach its launcher: %w", rank, err)
	}
	return sharedWithMPI(handedOut(origin, rank, size, c, getenv)), nil
}

func fromOpenMPI(ctx context.Context, getenv environ) (Job, error) {
	if getenv(openMPISize) == "1" {
		return alone("PMIx"), nil
	}
	return fromPMIx(ctx, getenv)
}

func fromPMIx(ctx context.Context, getenv environ) (Job, error) {
	rank, _ := strconv.Atoi(getenv(pmixRank)) // Only for the warning: PMIx itself has the last word.
	progressOf(ctx).note(rank, "connecting to the launcher's PMIx server")
	c, err := pmix.Open(ctx)
	switch {
	case err != nil:
		return Job{}, err
	case c.Size > MaxRanks:
		return Job{}, fmt.Errorf("%w: the job has %d ranks, and the limit is %d", ErrEnvironment, c.Size, MaxRanks)
	}
	return sharedWithMPI(handedOut("PMIx", c.Rank, c.Size, c, getenv)), nil
}

// sharedWithMPI warns a program that may yet call MPI_Init. That fails once Close has told the
// launcher that the rank is done, with a message of MPI's that does not name the cause.
func sharedWithMPI(job Job) Job {
	if job.Rank == 0 && pmi.MPIState() == pmi.MPILoaded {
		job.Notice = "the program has loaded MPI, and a later MPI_Init may fail because Sluice uses the launcher's connection; " +
			"if it uses MPI, " + useRendezvous
	}
	return job
}
