package rendezvous

import (
	"context"
	"fmt"
	"strings"
)

// An envOnlyLauncher is a launcher that only tells each process its rank and the job's size, in environment
// variables. Its ranks take the job's secret from SLUICE_TOKEN.
type envOnlyLauncher struct {
	name string
	// rank, size and job are the names of variables. The value of the last differs between jobs that run at the same
	// time.
	rank, size, job string
	// host is the variable that holds rank 0's host, if there is one. Otherwise SLUICE_ROOT is needed.
	host string
	// pmiAdvice tells the user how to make the launcher use PMI-1 or PMIx. It may be empty.
	pmiAdvice string
}

var (
	torch = envOnlyLauncher{name: "torchrun", rank: "RANK", size: "WORLD_SIZE", job: "MASTER_PORT", host: "MASTER_ADDR"}
	flux  = envOnlyLauncher{name: "Flux", rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE", job: "FLUX_JOB_ID", pmiAdvice: "use flux run -o pmi=simple"}
	pals  = envOnlyLauncher{name: "PALS", rank: "PALS_RANKID", size: pmiSize, job: "PALS_APID", pmiAdvice: "use mpiexec --pmi=pmix"}
	mpi   = envOnlyLauncher{name: "an MPI launcher", rank: pmiRank, size: pmiSize, job: slurmPMIJob,
		pmiAdvice: "it set neither PMI_FD nor PMIX_RANK, so ask it for PMI-1 or PMIx"}

	torchrunLauncher = &launcherKind{
		present:   func(getenv environ) bool { return getenv("TORCHELASTIC_RUN_ID") != "" && getenv(torch.rank) != "" },
		variables: []string{"TORCHELASTIC_RUN_ID", torch.rank, torch.job, torch.host},
		size:      torch.size,
		join:      torch.join,
	}
	// DeepSpeed, Kubeflow and others set torchrun's variables too. Their names are so common that they count
	// only if three are set together.
	torchVariables = &launcherKind{
		present: func(getenv environ) bool {
			return getenv(torch.rank) != "" && getenv(torch.size) != "" && anyOf(torch.host, "LOCAL_RANK")(getenv)
		},
		variables:    torchrunLauncher.variables,
		size:         torch.size,
		setByScripts: true,
		join:         torch.join,
	}
	fluxLauncher = &launcherKind{
		present:   func(getenv environ) bool { return getenv(flux.rank) != "" && !hasPMISocket(getenv) },
		variables: []string{flux.rank, flux.job, "FLUX_URI"},
		size:      flux.size,
		join:      flux.join,
	}
	// Flux and Slurm also set PALS's variables, for Cray's MPI. Slurm sets PALS_APID to its step's ID.
	palsLauncher = &launcherKind{
		present: func(getenv environ) bool {
			return getenv(pals.rank) != "" && getenv(flux.rank) == "" && getenv(pals.job) != stepOf(getenv)
		},
		variables: []string{pals.rank, pals.job},
		size:      pals.size,
		join:      fromPALS,
	}
	pmiVariables = &launcherKind{
		present:      func(getenv environ) bool { return getenv(pmiRank) != "" && getenv(pmiFD) == "" },
		variables:    []string{mpi.rank, mpi.size, mpi.job},
		size:         mpi.size,
		setByScripts: true,
		join:         mpi.join,
	}
)

// fromPALS fails with advice if PMI_SIZE is not set, because PALS has no variable of its own for the number of ranks.
func fromPALS(ctx context.Context, getenv environ) (Job, error) {
	if getenv(pals.size) == "" {
		return Job{}, fmt.Errorf("%w: PALS started this process as rank %s, but does not say of how many. %s To have PALS speak PMIx, first run:\n"+
			"export PALS_PMI=pmix", ErrEnvironment, getenv(pals.rank), runEachAlone)
	}
	return pals.join(ctx, getenv)
}

func (c envOnlyLauncher) join(_ context.Context, getenv environ) (Job, error) {
	rank, size, err := rankAndSize(getenv, c.rank, c.size)
	if err != nil {
		return Job{}, fmt.Errorf("%w: %s started this process, but %w. %s", ErrEnvironment, c.name, err, runEachAlone)
	}
	if size == 1 {
		return singleton(c.name), nil
	}
	token, root, host := getenv(envToken), getenv(envRoot), getenv(c.host)
	if token == "" || root == "" && host == "" {
		return Job{}, c.explain(rank, size, token == "", root == "" && host == "")
	}
	// Jobs that share a token are still different jobs.
	job := Job{Rank: rank, Size: size, Node: getenv(envNode), Origin: c.name, Secret: []byte(token + " " + getenv(c.job))}
	if root == "" {
		job.useRootHost(host, portsOf(getenv(c.job)))
	} else if err := job.useRootAddress(root); err != nil {
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, err)
	}
	return job, nil
}

// explain returns the error for a missing token or root. It ends with a shell command that the user can paste.
func (c envOnlyLauncher) explain(rank, size int, needsToken, needsRoot bool) error {
	var lacks, settings []string
	where := "first run this, and give every host the same value"
	if needsToken {
		lacks = append(lacks, "distribute the job's secret")
		settings = append(settings, tokenSetting)
	}
	if needsRoot {
		lacks = append(lacks, "say where rank 0 is")
		settings = append(settings, envRoot+"=$(hostname):7070")
		where = "first run this on the host on which rank 0 will run"
	}
	if c.pmiAdvice != "" {
		where = c.pmiAdvice + ", or " + where
	}
	return fmt.Errorf("%w: %s started this process as rank %d of %d (%s, %s), but does not %s. %s To make them one job, %s:\nexport %s",
		ErrEnvironment, c.name, rank, size, c.rank, c.size, strings.Join(lacks, " or "), runEachAlone, where, strings.Join(settings, " "))
}
