package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/proc"
)

const (
	// In this file, a step is one run of srun and a task is one of its processes, as in Slurm. Only srun sets
	// slurmSize, whereas sbatch also sets SLURM_NTASKS.
	slurmSize = "SLURM_STEP_NUM_TASKS"
	slurmRank = "SLURM_PROCID"
	// slurmPMIJob names the step that PMI_FD belongs to. A step's PMIx namespace starts with slurmNamespace.
	slurmPMIJob    = "PMI_JOBID"
	slurmNamespace = "slurm.pmix."
)

var slurmVariables = []string{"SLURM_JOB_ID", "SLURM_STEP_ID", slurmRank, slurmSize}

var slurmLauncher = &launcherKind{
	present:   anyOf(slurmSize),
	variables: slurmVariables,
	size:      slurmSize,
	join:      fromSlurm,
}

func stepOf(getenv environ) string { return getenv("SLURM_JOB_ID") + "." + getenv("SLURM_STEP_ID") }

// pmiStep returns the Slurm step that set the PMI-1 variables, or "" if Slurm did not set them. It has to check
// the ancestors, because MPICH's mpiexec passes on an inherited PMI_JOBID unchanged.
func pmiStep(getenv environ) string {
	if getenv(pmiFD) == "" || getenv(slurmSize) == "" ||
		len(ancestorsSharing(pmiIdentity, getenv)) < len(ancestorsSharing(slurmVariables, getenv)) {
		return ""
	}
	return getenv(slurmPMIJob)
}

// isStepsPMI reports whether the PMI-1 variables belong to the current step.
func isStepsPMI(getenv environ) bool { return pmiStep(getenv) == stepOf(getenv) }

// isOuterStepsPMI reports whether the PMI-1 variables were inherited from the shell that started the current
// step, which was itself a task of another step.
func isOuterStepsPMI(getenv environ) bool { return pmiStep(getenv) != "" && !isStepsPMI(getenv) }

// isStepsPMIx reports whether the PMIx variables belong to the current step. The components of a heterogeneous
// job share one namespace.
func isStepsPMIx(getenv environ) bool {
	namespace := getenv(pmixNamespace)
	return getenv(pmixRank) != "" && (namespace == "" || namespace == slurmNamespace+stepOf(getenv) || getenv("SLURM_HET_SIZE") != "")
}

// isSlurmShell reports whether the process was started in the shell of salloc or srun --pty, or in a batch
// script, with no launcher in between. A program that such a shell runs is not meant to be a rank.
//
// In a step of several tasks, the variables alone cannot show that, so it also looks for an interactive shell among the
// ancestors. SLURM_PTY_PORT is set too when srun --pty runs the program directly, and in the steps that the shell
// starts.
func isSlurmShell(innermost *launcherKind, getenv environ) bool {
	isStep := innermost == slurmLauncher || innermost == pmiLauncher && isStepsPMI(getenv)
	inTerminal := getenv("SLURM_PTY_PORT") != "" &&
		(getenv(slurmSize) == "1" || slices.ContainsFunc(ancestorsSharing(slurmVariables, getenv), proc.Process.IsInteractiveShell))
	return isStep && (inTerminal || inBatchScript(getenv))
}

// inBatchScript reports whether the step's variables come from the slurmstepd of a batch script. A script that
// a task has submitted inherits all that task's variables, so only the daemon's process title shows the
// difference.
func inBatchScript(getenv environ) bool {
	daemon := os.Getppid()
	for _, p := range ancestorsSharing(slurmVariables, getenv) {
		daemon = p.Parent
	}
	step, isStepd := strings.CutPrefix(proc.Title(daemon), "slurmstepd: [")
	return isStepd && strings.Contains(step, ".batch")
}

// fromSlurm returns the Job of a task of srun. Without PMI-1 or PMIx, srun gives a task only its rank and the size.
func fromSlurm(ctx context.Context, getenv environ) (Job, error) {
	const origin = "srun"
	rank, size, err := rankAndSize(getenv, slurmRank, slurmSize)
	switch {
	case err != nil:
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, err)
	case size == 1:
		return singleton(origin), nil
	case isStepsPMI(getenv):
		return fromPMI(ctx, getenv)
	case isStepsPMIx(getenv):
		job, err := fromPMIx(ctx, getenv)
		if err != nil {
			err = fmt.Errorf("%w; or do without PMIx, by srun --mpi=pmi2", err)
		}
		return job, err
	case getenv(envToken) == "":
		return Job{}, fmt.Errorf("%w: a plain srun cannot distribute the job's secret; use srun --mpi=pmi2 or --mpi=pmix, or first run:\n%s",
			ErrEnvironment, tokenLine)
	}
	// Steps that share a token are still different jobs.
	step := stepOf(getenv)
	job := Job{Rank: rank, Size: size, Node: getenv(envNode), Origin: origin, MultiHost: true, Secret: []byte(getenv(envToken) + " " + step)}
	if root := getenv(envRoot); root != "" {
		err = job.useRootAddress(root)
	} else if node := firstHost(getenv("SLURM_STEP_NODELIST")); node != "" {
		job.useRoot(func(ctx context.Context) (string, error) { return nodeAddress(ctx, node) }, "", portsOf(step))
	} else {
		err = fmt.Errorf("SLURM_STEP_NODELIST names no node; set %s to the host and a free port of rank 0", envRoot)
	}
	if err != nil {
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, err)
	}
	job.Launcher.(*rootLauncher).abort = func() { cancelStep(step) }
	return job, nil
}

var hostRange = regexp.MustCompile(`\[(\w+)[^\]]*\]`)

// firstHost returns the first name of a list such as "r[2-3]n[07-09,12],big1".
func firstHost(list string) string {
	first, _, _ := strings.Cut(hostRange.ReplaceAllString(list, "$1"), ",")
	return first
}

var nodeAddr = regexp.MustCompile(`\bNodeAddr=(\S+)`)

// nodeAddress returns a host name or address for a Slurm node. It asks Slurm only if the node's name does not
// resolve, because every rank would send that query to the controller.
func nodeAddress(ctx context.Context, node string) (string, error) {
	_, unresolved := net.DefaultResolver.LookupIPAddr(ctx, node)
	if unresolved == nil {
		return node, nil
	}
	described, err := exec.CommandContext(ctx, "scontrol", "show", "node", node).Output()
	if found := nodeAddr.FindSubmatch(described); found != nil {
		return string(found[1]), nil
	}
	var failed *net.DNSError
	if errors.As(unresolved, &failed) && failed.Temporary() {
		return node, nil // The name server may yet answer.
	}
	return "", fmt.Errorf("cannot find rank 0's node (%w; scontrol: %w); set %s to its host and a free port, or use srun --mpi=pmi2",
		unresolved, err, envRoot)
}

func cancelStep(step string) {
	ctx, cancel := context.WithTimeout(context.Background(), replyTimeout)
	defer cancel()
	_ = exec.CommandContext(ctx, "scancel", "--signal=KILL", step).Run() // There is nothing else to try.
}
