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
	// tokenSetting makes a secret of 192 bits in any shell.
	tokenSetting = envToken + "=$(head -c 24 /dev/urandom | base64)"
	tokenLine    = "export " + tokenSetting

	// aloneSettings make a process a job of its own under any launcher.
	aloneSettings = envRank + "=0 " + envSize + "=1 " + envLauncher + "="
	runEachAlone  = "To run each process as a job of its own, set " + envRank + "=0 and " + envSize + "=1."
)

// ownLauncher is `sluice run`, or the user's hand.
var ownLauncher = &launcherKind{
	present:   anyOf(envRank, envSize),
	variables: []string{envRank, envSize, envLauncher},
	join:      fromOwnVariables,
}

// isSetByHand reports whether the user has named the rank, which overrides every launcher.
func isSetByHand(getenv environ) bool {
	return ownLauncher.present(getenv) && (getenv(envLauncher) == "" || getenv(envRoot) != "")
}

// ErrEnvironment is wrapped by the errors that come of a job's variables.
var ErrEnvironment = errors.New("bad job environment")

// fromOwnVariables is for a rank that `sluice run` started, or that was started by itself.
// It does no I/O: the Launcher connects when it is first used.
func fromOwnVariables(_ context.Context, getenv environ) (Job, error) {
	job, err := parseEnv(getenv)
	if err != nil {
		return Job{}, fmt.Errorf("%w: %w; start the program with `sluice run -n N -- PROGRAM`, give every rank %s, %s, %s and %s, "+
			"or unset the first two to run it alone", ErrEnvironment, err, envRank, envSize, envRoot, envToken)
	}
	return job, nil
}

func parseEnv(getenv environ) (Job, error) {
	rank, size, err := place(getenv, envRank, envSize)
	if err != nil {
		return Job{}, err
	}
	address, root, token := getenv(envLauncher), getenv(envRoot), getenv(envToken)
	switch {
	case address == "" && size == 1:
		return alone(envRoot), nil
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
		return job, job.meetAt(root)
	}
	job.Origin = "sluice run"
	job.Launcher = newClient("the launcher", func(ctx context.Context) (net.Conn, error) {
		return dialLauncher(ctx, address, []byte(token), rank, size)
	}, rank, size)
	return job, nil
}

// meetAt makes the job one whose rank 0 is where SLUICE_ROOT says.
func (j *Job) meetAt(root string) error {
	host, port, err := net.SplitHostPort(root)
	n, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || n == 0 || host == "" {
		return fmt.Errorf("%s is %q, and must be the host and a free port of rank 0, as in node1:7070 or [fd00::1]:7070", envRoot, root)
	}
	j.meetOn(host, &rootPorts{candidates: []int{int(n)}, named: true})
	return nil
}

func (j *Job) meetOn(host string, ports *rootPorts) {
	j.meet(func(context.Context) (string, error) { return host, nil }, ownHost(host), ports)
	j.Spread = !isLoopback(host)
}

func place(getenv environ, rankName, sizeName string) (rank, size int, err error) {
	if size, err = intVariable(getenv, sizeName, 1, MaxRanks); err == nil {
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
