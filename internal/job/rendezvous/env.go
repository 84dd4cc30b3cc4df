package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

const (
	envRank     = "SLUICE_RANK"
	envSize     = "SLUICE_SIZE"
	envNode     = "SLUICE_NODE"
	envToken    = "SLUICE_TOKEN"
	envLauncher = "SLUICE_LAUNCHER"
	envRoot     = "SLUICE_ROOT"
)

const (
	// tokenSetting is a command, for any shell, that makes a secret of 192 bits.
	tokenSetting = envToken + "=$(head -c 24 /dev/urandom | base64)"
	tokenLine    = "export " + tokenSetting

	// singletonSettings make a process a separate job of one rank under any launcher.
	singletonSettings = envRank + "=0 " + envSize + "=1 " + envLauncher + "="
	runEachAlone      = "To run each process as a job of its own, set " + envRank + "=0 and " + envSize + "=1."
)

// ownLauncher stands for Sluice's own variables, which `sluice run` or the user sets.
var ownLauncher = &launcherKind{
	present:   anyOf(envRank, envSize),
	variables: []string{envRank, envSize, envLauncher},
	join:      fromOwnVariables,
}

// isSetByHand reports whether the user has set Sluice's own variables, which override every launcher's.
func isSetByHand(getenv environ) bool {
	return ownLauncher.present(getenv) && (getenv(envLauncher) == "" || getenv(envRoot) != "")
}

// ErrEnvironment is wrapped by every error that a job's environment variables cause.
var ErrEnvironment = errors.New("bad job environment")

// fromOwnVariables returns the Job of a rank that `sluice run` started, or that the user started separately. It
// does no I/O, because the Launcher connects when it is first used.
func fromOwnVariables(_ context.Context, getenv environ) (Job, error) {
	job, err := parseEnv(getenv)
	if err != nil {
		return Job{}, fmt.Errorf("%w: %w; start the program with `sluice run -n N -- PROGRAM`, give every rank %s, %s, %s and %s, "+
			"or unset the first two to run it alone", ErrEnvironment, err, envRank, envSize, envRoot, envToken)
	}
	return job, nil
}

func parseEnv(getenv environ) (Job, error) {
	rank, size, err := rankAndSize(getenv, envRank, envSize)
	if err != nil {
		return Job{}, err
	}
	address, root, token := getenv(envLauncher), getenv(envRoot), getenv(envToken)
	switch {
	case address == "" && size == 1:
		return singleton(envRoot), nil
	case address == "" && root == "":
		return Job{}, fmt.Errorf("%s is not set, so rank %d cannot find the others", envRoot, rank)
	case address != "" && !strings.HasPrefix(address, addressPrefix):
		return Job{}, fmt.Errorf("%s is %q, which is not a launcher's address", envLauncher, address)
	case token == "":
		return Job{}, fmt.Errorf("%s is not set, so rank %d cannot prove that it belongs to the job (make one with `%s`)", envToken, rank, tokenLine)
	}
	job := Job{Rank: rank, Size: size, Node: getenv(envNode), Secret: []byte(token)}
	if root != "" {
		job.Origin = envRoot
		return job, job.useRootAddress(root)
	}
	job.Origin = "sluice run"
	job.Launcher = newClient("the launcher", func(ctx context.Context) (net.Conn, error) {
		return dialLauncher(ctx, address, []byte(token), rank, size)
	}, rank, size)
	return job, nil
}

// useRootAddress makes the job hold its rendezvous at root, the value of SLUICE_ROOT.
func (j *Job) useRootAddress(root string) error {
	host, port, err := net.SplitHostPort(root)
	n, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || n == 0 || host == "" {
		return fmt.Errorf("%s is %q, and must be the host and a free port of rank 0, as in node1:7070 or [fd00::1]:7070", envRoot, root)
	}
	j.useRootHost(host, &rootPorts{candidates: []int{int(n)}, named: true})
	return nil
}

func (j *Job) useRootHost(host string, ports *rootPorts) {
	j.useRoot(func(context.Context) (string, error) { return host, nil }, listenHost(host), ports)
	j.MultiHost = !isLoopback(host)
}

func rankAndSize(getenv environ, rankName, sizeName string) (rank, size int, err error) {
	size, err = intVariable(getenv, sizeName, 1, MaxRanks)
	if err == nil {
		rank, err = intVariable(getenv, rankName, 0, size-1)
	}
	return rank, size, err
}

func intVariable(getenv environ, name string, lowest, highest int) (int, error) {
	text := getenv(name)
	if text == "" {
		return 0, fmt.Errorf("%s is not set", name)
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < lowest || n > highest {
		return 0, fmt.Errorf("%s is %q, and must be a number from %d to %d", name, text, lowest, highest)
	}
	return n, nil
}
