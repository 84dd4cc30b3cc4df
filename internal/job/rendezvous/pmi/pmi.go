// Package pmi speaks version 1 of the Process Management Interface, to MPICH's mpiexec and
// to srun --mpi=pmi2. A request and its answer are each a line of key=value words, on a
// socket that the process inherits.
package pmi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/watchdog"
)

const (
	noteKey      = "sluice-root"
	maxLineBytes = 4 << 10
	// partingTime bounds the last words to a launcher.
	partingTime = 10 * time.Second
)

// used holds the descriptors that have been opened. A launcher greets each only once.
var used sync.Map

// A Client is a rank's connection to its launcher.
type Client struct {
	rank int
	// greetsOnce is set for Slurm, which leaves a second greeting unanswered, and lets a rank end without a farewell.
	greetsOnce bool
	// space is the name of the job's keys.
	space string

	// mu keeps Abort, which comes from a timer, apart from the other requests.
	mu     sync.Mutex
	socket socket
	lines  *bufio.Reader
}

// Open greets the launcher on the descriptor that PMI_FD names, which [Identify] has accepted. That
// descriptor stays open, and as it is: MPICH ends the job when it closes, before a rank can say why.
func Open(ctx context.Context, descriptor string, rank int, greetsOnce bool) (*Client, error) {
	fd, _ := strconv.Atoi(descriptor)
	if _, again := used.LoadOrStore(fd, true); again {
		return nil, errors.New("PMI-1 starts one job in a process, and this one has had it; keep the first Runtime, or use runtime.Rendezvous")
	}
	// MPI_Finalize closes the original, and its number may then be reused.
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate PMI_FD: %w", err)
	}
	c := &Client{rank: rank, greetsOnce: greetsOnce, socket: socket{fd: fd}}
	c.lines = bufio.NewReaderSize(&c.socket, maxLineBytes)
	if _, err = c.ask(ctx, "response_to_init", "cmd=init pmi_version=1 pmi_subversion=1"); err == nil {
		var answer map[string]string
		answer, err = c.ask(ctx, "my_kvsname", "cmd=get_my_kvsname")
		c.space = answer["kvsname"]
	}
	if err != nil {
		_ = c.socket.close()
		return nil, fmt.Errorf("%w; PMI-1 serves one program in each rank, and one that uses MPI too needs runtime.Rendezvous", err)
	}
	return c, nil
}

// Broadcast returns rank 0's note, which must have no space or equals sign in it.
func (c *Client) Broadcast(ctx context.Context, note string) (string, error) {
	if c.greetsOnce {
		// A later MPI_Init then fails at once, where it would wait for ever. Abort still gets through.
		defer c.socket.stopReading()
	}
	if c.rank == 0 {
		if _, err := c.ask(ctx, "put_result", "cmd=put kvsname="+c.space+" key="+noteKey+" value="+note); err != nil {
			return "", err
		}
	}
	if _, err := c.ask(ctx, "barrier_out", "cmd=barrier_in"); err != nil && ctx.Err() != nil {
		return "", fmt.Errorf("some rank has not called Init, and PMI-1 does not say which: %w", ctx.Err())
	} else if err != nil || c.rank == 0 {
		return note, err
	}
	answer, err := c.ask(ctx, "get_result", "cmd=get kvsname="+c.space+" key="+noteKey)
	return answer["value"], err
}

// Awaited says whom Broadcast waits for.
func (*Client) Awaited() string {
	return "every rank to call Init, in a barrier of PMI-1, which does not say which has not"
}

// Finish says that this rank may end. That closes the connection for MPI too, so it is left
// to MPI_Finalize where the application has called MPI_Init.
func (c *Client) Finish() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), partingTime)
	defer cancel()
	if !c.greetsOnce && MPIState() != MPIInitialized {
		_, err = c.ask(ctx, "finalize_ack", "cmd=finalize")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err = errors.Join(err, c.socket.close())
	c.socket.fd = -1
	return err
}

// Abort asks the launcher to end every rank. It gets no answer.
func (c *Client) Abort() {
	ctx, cancel := context.WithTimeout(context.Background(), partingTime)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.socket.ctx = ctx
	_ = c.socket.writeLine(fmt.Sprint("cmd=abort exitcode=", watchdog.ExitStatus)) // There is nothing else to try.
}

// ask leaves the request out of its errors but for the first word, since it may hold the secret.
func (c *Client) ask(ctx context.Context, expected, request string) (map[string]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.socket.ctx = ctx
	var line []byte
	err := c.socket.writeLine(request)
	if err == nil {
		line, err = c.lines.ReadSlice('\n')
	}
	answer := parse(string(line))
	switch {
	case err != nil:
	case answer["cmd"] != expected:
		err = fmt.Errorf("the launcher answered cmd=%s", answer["cmd"])
	case answer["rc"] != "" && answer["rc"] != "0":
		err = fmt.Errorf("the launcher answered rc=%s %s", answer["rc"], answer["msg"])
	default:
		return answer, nil
	}
	command, _, _ := strings.Cut(request, " ")
	return nil, fmt.Errorf("PMI-1 %s: %w", command, err)
}

func parse(line string) map[string]string {
	fields := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		fields[key] = value
	}
	return fields
}

// A State says how far the application has come with an MPI library, which speaks to the
// same launcher.
type State int

const (
	// MPIAbsent means that none is loaded.
	MPIAbsent State = iota
	// MPILoaded means that MPI_Init has not been called yet.
	MPILoaded
	// MPIInitialized also holds after MPI_Finalize.
	MPIInitialized
)
