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

// This file has the launchers that use PMI-1 or PMIx, and so can distribute the job's secret.

const (
	pmiFD, pmiRank, pmiSize = "PMI_FD", "PMI_RANK", "PMI_SIZE"
	pmixRank, pmixNamespace = "PMIX_RANK", "PMIX_NAMESPACE"
	openMPISize             = "OMPI_COMM_WORLD_SIZE"
)

var (
	pmiIdentity = []string{pmiFD, pmiRank, pmiSize}

	// pmixLauncher excludes Slurm's own PMIx. slurmLauncher handles that, because it can tell whether the
	// variables belong to the current step.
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
	// closedPMILauncher is a PMI-1 launcher whose socket this process did not inherit. Its join fails with an
	// explanation.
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
const useRendezvous = "call MPI_Init first, and give Init MPI_Allgather as its rendezvous (runtime.Rendezvous in Go)"

func fromPMI(ctx context.Context, getenv environ) (Job, error) {
	const origin = "PMI-1"
	rank, size, rankErr := rankAndSize(getenv, pmiRank, pmiSize)
	_, socketErr := pmi.Identify(getenv(pmiFD))
	switch {
	case rankErr != nil:
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, rankErr)
	case size == 1:
		return singleton(origin), nil
	case pmi.MPIState() == pmi.MPIInitialized:
		return Job{}, errors.New("MPI_Init has taken the connection to the launcher, which PMI-1 cannot share; " +
			"give Init MPI_Allgather as its rendezvous (runtime.Rendezvous in Go), before MPI_Finalize")
	case socketErr != nil:
		return Job{}, fmt.Errorf("%w: rank %d of %d cannot reach its launcher: %w; whatever starts this program must pass that descriptor on. "+
			"If the variables are left over from another job, first run:\nunset %s %s %s", ErrEnvironment, rank, size, socketErr, pmiFD, pmiRank, pmiSize)
	}
	progressOf(ctx).enterText(rank, "waiting for the launcher to answer on PMI_FD; if the program uses MPI too, "+useRendezvous)
	c, err := pmi.Open(ctx, getenv(pmiFD), rank, isStepsPMI(getenv))
	if err != nil {
		return Job{}, fmt.Errorf("rank %d cannot reach its launcher: %w", rank, err)
	}
	return warnIfMPILoaded(newBootstrapJob(origin, rank, size, c, getenv)), nil
}

func fromOpenMPI(ctx context.Context, getenv environ) (Job, error) {
	if getenv(openMPISize) == "1" {
		return singleton("PMIx"), nil
	}
	return fromPMIx(ctx, getenv)
}

func fromPMIx(ctx context.Context, getenv environ) (Job, error) {
	rank, _ := strconv.Atoi(getenv(pmixRank)) // This is only for the warning. The real rank comes from PMIx.
	progressOf(ctx).enterText(rank, "connecting to the launcher's PMIx server")
	c, err := pmix.Open(ctx)
	switch {
	case err != nil:
		return Job{}, err
	case c.Size > MaxRanks:
		return Job{}, fmt.Errorf("%w: the job has %d ranks, and the limit is %d", ErrEnvironment, c.Size, MaxRanks)
	}
	return warnIfMPILoaded(newBootstrapJob("PMIx", c.Rank, c.Size, c, getenv)), nil
}

// warnIfMPILoaded adds a notice if the program may still call MPI_Init. That call fails once Close has told the
// launcher that the rank is done, and MPI's message does not name the cause.
func warnIfMPILoaded(job Job) Job {
	if job.Rank == 0 && pmi.MPIState() == pmi.MPILoaded {
		job.Notice = "the program has loaded MPI, and a later MPI_Init may fail because Sluice uses the launcher's connection; " +
			"if it uses MPI, " + useRendezvous
	}
	return job
}
