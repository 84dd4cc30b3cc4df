package boot

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strings"
)

const (
	// slurmSize is set in the tasks of srun, and unlike SLURM_NTASKS not in a batch script.
	slurmSize = "SLURM_STEP_NUM_TASKS"
)

// isSlurmShell recognizes the shell of salloc or srun --pty. It is a task, but what is
// typed in it is not meant as a rank.
func isSlurmShell(getenv func(string) string) bool {
	size := getenv("PMI_SIZE")
	return getenv("SLURM_PTY_PORT") != "" && getenv(slurmSize) == "1" && (size == "" || size == "1")
}

// fromSlurm is for a plain srun, which tells each task its place and nothing more.
func fromSlurm(_ context.Context, getenv func(string) string) (Job, error) {
	const origin = "srun"
	rank, size, err := place(getenv, "SLURM_PROCID", slurmSize)
	switch {
	case err != nil:
		return Job{}, fmt.Errorf("%w: %w", ErrEnvironment, err)
	case size == 1:
		return alone(origin), nil
	case getenv(envToken) == "":
		return Job{}, fmt.Errorf("%w: a plain srun cannot hand out the job's secret; use srun --mpi=pmi2 or --mpi=pmix, or first run:\n%s",
			ErrEnvironment, tokenLine)
	}
	// Steps that share a token are still different jobs.
	step := getenv("SLURM_JOB_ID") + "." + getenv("SLURM_STEP_ID")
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
