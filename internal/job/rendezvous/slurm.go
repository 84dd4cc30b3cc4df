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
	// slurmSize is set in the tasks of srun, and unlike SLURM_NTASKS not by sbatch.
	slurmSize = "SLURM_STEP_NUM_TASKS"
	slurmRank = "SLURM_PROCID"
	// slurmPMIJob names the step whose PMI_FD it is. The step's PMIx namespace starts with slurmNamespace.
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

// slurmsPMIStep returns the step that set the variables of PMI-1, or "" if Slurm did not. MPICH's
// mpiexec passes PMI_JOBID on as it finds it.
func slurmsPMIStep(getenv environ) string {
	if getenv(pmiFD) == "" || getenv(slurmSize) == "" ||
		len(ancestorsSharing(pmiIdentity, getenv)) < len(ancestorsSharing(slurmVariables, getenv)) {
		return ""
	}
	return getenv(slurmPMIJob)
}

// isStepsPMI reports whether the variables of PMI-1 are this step's.
func isStepsPMI(getenv environ) bool { return slurmsPMIStep(getenv) == stepOf(getenv) }

// isOuterStepsPMI reports whether they come from the shell that started this step, which was a task of another.
func isOuterStepsPMI(getenv environ) bool { return slurmsPMIStep(getenv) != "" && !isStepsPMI(getenv) }

// isStepsPMIx is as isStepsPMI. The components of a heterogeneous job share a namespace.
func isStepsPMIx(getenv environ) bool {
	namespace := getenv(pmixNamespace)
	return getenv(pmixRank) != "" && (namespace == "" || namespace == slurmNamespace+stepOf(getenv) || getenv("SLURM_HET_SIZE") != "")
}

// isSlurmShell reports whether the process was started in the shell of salloc or srun --pty, or in
// a batch script, with no launcher between. What such a shell runs is not meant as a rank.
//
// In a step of several tasks the variables do not tell. They are the same for a program that
// srun --pty runs as all of its tasks, and are passed on to the steps that the shell starts.
func isSlurmShell(innermost *launcherKind, getenv environ) bool {
	isStep := innermost == slurmLauncher || innermost == pmiLauncher && isStepsPMI(getenv)
	inTerminal := getenv("SLURM_PTY_PORT") != "" &&
		(getenv(slurmSize) == "1" || slices.ContainsFunc(ancestorsSharing(slurmVariables, getenv), proc.Process.IsInteractiveShell))
	return isStep && (inTerminal || inBatchScript(getenv))
}

// inBatchScript reports whether the step's variables come from the daemon of a batch script. A
// script that a task has submitted inherits them all, so only the daemon's title tells.
func inBatchScript(getenv environ) bool {
	daemon := os.Getppid()
	for _, p := range ancestorsSharing(slurmVariables, getenv) {
		daemon = p.Parent
	}
	step, isSlurms := strings.CutPrefix(proc.Title(daemon), "slurmstepd: [")
	return isSlurms && strings.Contains(step, ".batch")
}

// fromSlurm is for a task of srun. Without PMI-1 or PMIx, that is told its place and nothing more.
func fromSlurm(ctx context.Context, getenv environ) (Job, error) {
	const origin = "srun"
	rank, size, err := place(getenv, slurmRank, slurmSize)
	switch {
	case err != nil:
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, err)
	case size == 1:
		return alone(origin), nil
	case isStepsPMI(getenv):
		return fromPMI(ctx, getenv)
	case isStepsPMIx(getenv):
		job, err := fromPMIx(ctx, getenv)
		if err != nil {
			err = fmt.Errorf("%w; or do without PMIx, by srun --mpi=pmi2", err)
		}
		return job, err
	case getenv(envToken) == "":
		return Job{}, fmt.Errorf("%w: a plain srun cannot hand out the job's secret; use srun --mpi=pmi2 or --mpi=pmix, or first run:\n%s",
			ErrEnvironment, tokenLine)
	}
	// Steps that share a token are still different jobs.
	step := stepOf(getenv)
	job := Job{Rank: rank, Size: size, Node: getenv(envNode), Origin: origin, Spread: true, Secret: []byte(getenv(envToken) + " " + step)}
	if root := getenv(envRoot); root != "" {
		err = job.meetAt(root)
	} else if node := firstHost(getenv("SLURM_STEP_NODELIST")); node != "" {
		job.meet(func(ctx context.Context) (string, error) { return nodeAddress(ctx, node) }, "", portsOf(step))
	} else {
		err = fmt.Errorf("SLURM_STEP_NODELIST names no node; set %s to the host and a free port of rank 0", envRoot)
	}
	if err != nil {
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, err)
	}
	job.Launcher = slurmStep{Launcher: job.Launcher, last: newLastResort(func() { cancelStep(step) })}
	return job, nil
}

var hostRange = regexp.MustCompile(`\[(\w+)[^\]]*\]`)

// firstHost returns the first name of a list such as "r[2-3]n[07-09,12],big1".
func firstHost(list string) string {
	first, _, _ := strings.Cut(hostRange.ReplaceAllString(list, "$1"), ",")
	return first
}

var nodeAddr = regexp.MustCompile(`\bNodeAddr=(\S+)`)

// nodeAddress asks Slurm only about a node whose name is not a host's, since every rank would.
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
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = exec.CommandContext(ctx, "scancel", "--signal=KILL", step).Run() // There is nothing else to try.
}

type slurmStep struct {
	Launcher
	last *lastResort
}

func (s slurmStep) Verdict(culprits []int, fatal bool) { s.last.verdict(culprits, fatal) }

func (s slurmStep) Close() error {
	s.last.close()
	return s.Launcher.Close()
}
