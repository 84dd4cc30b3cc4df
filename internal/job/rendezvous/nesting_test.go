package rendezvous

import (
	"fmt"
	"strings"
	"testing"
)

// In these cases the ancestors do not show which launcher is the inner one, since the test's ancestors have
// none of the variables. runtime/internal/clustertest has the cases in which they do.
func TestOneOfSeveralRanksNeverRunsAsASingleton(t *testing.T) {
	const (
		salloc   = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=9 SLURM_JOB_ID=7 SLURM_STEP_ID=4294967290 "
		oneTask  = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_JOB_ID=7 SLURM_STEP_ID=0 "
		pytorch  = "RANK=1 WORLD_SIZE=2 MASTER_ADDR=n1 MASTER_PORT=29500 "
		torchrun = pytorch + "TORCHELASTIC_RUN_ID=none "
		flux     = "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 FLUX_JOB_ID=f1 "
		token    = "SLUICE_TOKEN=t "
		// Descriptor 0 is open, and is no launcher's socket.
		stalePMI = "PMI_FD=0 PMI_RANK=0 PMI_SIZE=1 "
	)
	for vars, want := range map[string]string{
		torchrun:                                 "same value:\nexport SLUICE_TOKEN=$(",
		torchrun + token:                         "torchrun 1/2",
		torchrun + token + srun:                  "torchrun 1/2",
		torchrun + token + salloc:                "torchrun 1/2",
		torchrun + token + stalePMI:              "torchrun 1/2",
		torchrun + "RANK=0 WORLD_SIZE=1":         "torchrun 0/1",
		torchrun + "WORLD_SIZE=two":              `WORLD_SIZE is "two"`,
		torchrun + "SLUICE_RANK=0 SLUICE_SIZE=1": "SLUICE_ROOT 0/1",
		pytorch + token + oneTask:                "torchrun 1/2",
		pytorch + token + srun:                   "srun 1/4",
		"RANK=1 WORLD_SIZE=2":                    " 0/1",

		flux:                              "flux run -o pmi=simple",
		flux + token:                      "\nexport SLUICE_ROOT=$(hostname):7070",
		flux + token + "SLUICE_ROOT=n1:7": "Flux 1/2",
		flux + salloc + stalePMI:          "Flux started this process as rank 1 of 2",
		"PALS_RANKID=0 PALS_LOCAL_SIZE=1": "\nexport PALS_PMI=pmix",
		srun + token + "PALS_RANKID=1 PMI_RANK=1 PMI_SIZE=4": "srun 1/4",

		srun + token + stalePMI: "srun 1/4",
		srun + token + "PMI_FD=999 PMI_RANK=0 PMI_SIZE=8 PMI_JOBID=7.9": "srun 1/4",
		srun + token + "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.9":      "srun 1/4",
		srun + token + "PMI_FD=999 PMI_RANK=1 PMI_SIZE=4 PMI_JOBID=7.0": "must pass that descriptor on",
		oneTask + "PMI_FD=999 PMI_RANK=0 PMI_SIZE=8 PMI_JOBID=7.9":      "srun 0/1",
		"PMI_FD=0 PMI_RANK=1 PMI_SIZE=2":                                "\nunset PMI_FD PMI_RANK PMI_SIZE",
	} {
		job, err := Detect(t.Context(), getenvOf(strings.Fields(vars)...))
		if got := fmt.Sprintf("%s %d/%d %v", job.Origin, job.Rank, job.Size, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", vars, got, want)
		}
	}
	// PRRTE sets none of Open MPI's variables.
	for _, outer := range []string{salloc, salloc + stalePMI, oneTask, srun} {
		if recognize(getenvOf(strings.Fields(outer+"PMIX_RANK=1 PMIX_NAMESPACE=prterun-n1-99@1")...)) != pmixLauncher {
			t.Errorf("prterun is not recognized inside %s", outer)
		}
	}
}

func TestVariablesThatNoOtherLauncherSetChangeNothing(t *testing.T) {
	const (
		oneTask = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_JOB_ID=7 SLURM_STEP_ID=0 "
		// PyTorch needs these even in a single process, so profiles and images export them.
		pytorch = "RANK=0 WORLD_SIZE=1 MASTER_ADDR=localhost MASTER_PORT=29500 "
		// Slurm's plugin for Cray systems sets these, and no PMI_SIZE in its earlier releases.
		cray = "PALS_RANKID=0 PALS_APID=7.0 "
	)
	for vars, want := range map[string]*launcherKind{
		pytorch:                             nil,
		oneTask + cray:                      slurmLauncher,
		oneTask + cray + "SLURM_PTY_PORT=9": nil,
		oneTask + cray + "PALS_APID=5d1c":   palsLauncher,
	} {
		if got := recognize(getenvOf(strings.Fields(vars)...)); got != want {
			t.Errorf("%s: got %v, want %v", vars, got, want)
		}
	}
}
