package rendezvous

import (
	"context"
	"fmt"
	"strings"
)

// A convention describes a launcher that tells each process its place in variables and no more.
// Its ranks join with a secret from SLUICE_TOKEN.
type convention struct {
	name string
	// rank, size and job are variables. The value of job differs between jobs that run side by side.
	rank, size, job string
	// host is the variable that holds rank 0's host, if there is one. Otherwise SLUICE_ROOT is needed.
	host string
	// instead is "", or how to have the launcher speak PMI-1 or PMIx.
	instead string
}

var (
	torch = convention{name: "torchrun", rank: "RANK", size: "WORLD_SIZE", job: "MASTER_PORT", host: "MASTER_ADDR"}
	flux  = convention{name: "Flux", rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE", job: "FLUX_JOB_ID", instead: "use flux run -o pmi=simple"}
	pals  = convention{name: "PALS", rank: "PALS_RANKID", size: pmiSize, job: "PALS_APID", instead: "use mpiexec --pmi=pmix"}
	mpi   = convention{name: "an MPI launcher", rank: pmiRank, size: pmiSize, job: slurmPMIJob,
		instead: "it set neither PMI_FD nor PMIX_RANK, so ask it for PMI-1 or PMIx"}

	torchrunLauncher = &launcherKind{
		present:   func(getenv environ) bool { return getenv("TORCHELASTIC_RUN_ID") != "" && getenv(torch.rank) != "" },
		variables: []string{"TORCHELASTIC_RUN_ID", torch.rank, torch.job, torch.host},
		size:      torch.size,
		join:      torch.join,
	}
	// torchVariables are set without torchrun by DeepSpeed, Kubeflow and others. Their names are
	// so common that only the three together count.
	torchVariables = &launcherKind{
		present: func(getenv environ) bool {
			return getenv(torch.rank) != "" && getenv(torch.size) != "" && anyOf(torch.host, "LOCAL_RANK")(getenv)
		},
		variables: torchrunLauncher.variables,
		size:      torch.size,
		imitated:  true,
		join:      torch.join,
	}
	fluxLauncher = &launcherKind{
		present:   func(getenv environ) bool { return getenv(flux.rank) != "" && !hasPMISocket(getenv) },
		variables: []string{flux.rank, flux.job, "FLUX_URI"},
		size:      flux.size,
		join:      flux.join,
	}
	// Flux and Slurm set PALS's variables for Cray's MPI. Slurm gives its step as the job.
	palsLauncher = &launcherKind{
		present: func(getenv environ) bool {
			return getenv(pals.rank) != "" && getenv(flux.rank) == "" && getenv(pals.job) != stepOf(getenv)
		},
		variables: []string{pals.rank, pals.job},
		size:      pals.size,
		join:      fromPALS,
	}
	pmiVariables = &launcherKind{
		present:   func(getenv environ) bool { return getenv(pmiRank) != "" && getenv(pmiFD) == "" },
		variables: []string{mpi.rank, mpi.size, mpi.job},
		size:      mpi.size,
		imitated:  true,
		join:      mpi.join,
	}
)

// fromPALS allows for PALS having no variable of its own for the number of ranks.
func fromPALS(ctx context.Context, getenv environ) (Job, error) {
	if getenv(pals.size) == "" {
		return Job{}, fmt.Errorf("%w: PALS started this process as rank %s, but does not say of how many. %s To have PALS speak PMIx, first run:\n"+
			"export PALS_PMI=pmix", ErrEnvironment, getenv(pals.rank), runEachAlone)
	}
	return pals.join(ctx, getenv)
}

func (c convention) join(_ context.Context, getenv environ) (Job, error) {
	rank, size, err := place(getenv, c.rank, c.size)
	if err != nil {
		return Job{}, fmt.Errorf("%w: %s started this process, but %w. %s", ErrEnvironment, c.name, err, runEachAlone)
	}
	if size == 1 {
		return alone(c.name), nil
	}
	token, root, host := getenv(envToken), getenv(envRoot), getenv(c.host)
	if token == "" || root == "" && host == "" {
		return Job{}, c.explain(rank, size, token == "", root == "" && host == "")
	}
	// Jobs that share a token are still different jobs.
	job := Job{Rank: rank, Size: size, Node: getenv(envNode), Origin: c.name, Secret: []byte(token + " " + getenv(c.job))}
	if root == "" {
		job.meetOn(host, portsOf(getenv(c.job)))
	} else if err = job.meetAt(root); err != nil {
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, err)
	}
	return job, nil
}

// explain ends with a line to paste.
func (c convention) explain(rank, size int, needsToken, needsRoot bool) error {
	var lacks, settings []string
	where := "first run this, and give every node the same value"
	if needsToken {
		lacks, settings = append(lacks, "hand out the job's secret"), append(settings, tokenSetting)
	}
	if needsRoot {
		lacks, settings = append(lacks, "say where rank 0 is"), append(settings, envRoot+"=$(hostname):7070")
		where = "first run this on the node on which rank 0 will run"
	}
	if c.instead != "" {
		where = c.instead + ", or " + where
	}
	return fmt.Errorf("%w: %s started this process as rank %d of %d (%s, %s), but does not %s. %s To make them one job, %s:\nexport %s",
		ErrEnvironment, c.name, rank, size, c.rank, c.size, strings.Join(lacks, " or "), runEachAlone, where, strings.Join(settings, " "))
}
