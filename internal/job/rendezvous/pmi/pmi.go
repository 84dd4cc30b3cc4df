// Package pmi is a client of version 1 of the Process Management Interface, which MPICH's mpiexec and srun
// --mpi=pmi2 serve. A request and its reply are each one line of key=value words, on a socket that the process
// inherits.
//
// pmi.go has the requests, socket.go the socket, and mpi_cgo.go finds out whether an MPI library shares it.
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
	rootKey      = "sluice-root"
	maxLineBytes = 4 << 10
	// finishTimeout bounds Finish and Abort.
	finishTimeout = 10 * time.Second
)

// used holds the descriptors that Open has been given. A launcher accepts only one cmd=init on each.
var used sync.Map

// A Client is a rank's connection to its launcher.
type Client struct {
	rank int
	// isSlurm is set under Slurm, which never answers a second cmd=init, and lets a rank exit without cmd=finalize.
	isSlurm bool
	// kvsName is the name of the job's key-value space.
	kvsName string

	// mu serializes the requests, since a timer may call Abort at any time.
	mu     sync.Mutex
	socket socket
	lines  *bufio.Reader
}

// Open initializes PMI on the descriptor that PMI_FD names, which [Identify] must have accepted. It leaves that
// descriptor open and unchanged, because MPICH would kill the job as soon as it closed, before the rank could print its
// error.
func Open(ctx context.Context, descriptor string, rank int, isSlurm bool) (*Client, error) {
	fd, _ := strconv.Atoi(descriptor)
	if _, again := used.LoadOrStore(fd, true); again {
		return nil, errors.New("PMI-1 starts one job in a process, and this one has had it; keep the first Runtime, or use runtime.Rendezvous")
	}
	// MPI_Finalize closes the original, and its number may then be reused.
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate PMI_FD: %w", err)
	}
	c := &Client{rank: rank, isSlurm: isSlurm, socket: socket{fd: fd}}
	c.lines = bufio.NewReaderSize(&c.socket, maxLineBytes)
	_, err = c.call(ctx, "response_to_init", "cmd=init pmi_version=1 pmi_subversion=1")
	if err == nil {
		var answer map[string]string
		answer, err = c.call(ctx, "my_kvsname", "cmd=get_my_kvsname")
		c.kvsName = answer["kvsname"]
	}
	if err != nil {
		_ = c.socket.close()
		return nil, fmt.Errorf("%w; PMI-1 serves one program in each rank, and one that uses MPI too needs runtime.Rendezvous", err)
	}
	return c, nil
}

// Broadcast returns rank 0's message, which must contain no space or equals sign.
func (c *Client) Broadcast(ctx context.Context, message string) (string, error) {
	if c.isSlurm {
		// This makes a later MPI_Init fail at once instead of hanging. Abort can still write.
		defer c.socket.stopReading()
	}
	if c.rank == 0 {
		if _, err := c.call(ctx, "put_result", "cmd=put kvsname="+c.kvsName+" key="+rootKey+" value="+message); err != nil {
			return "", err
		}
	}
	_, err := c.call(ctx, "barrier_out", "cmd=barrier_in")
	if err != nil && ctx.Err() != nil {
		return "", fmt.Errorf("some rank has not called Init, and PMI-1 does not say which: %w", ctx.Err())
	}
	if err != nil || c.rank == 0 {
		return message, err
	}
	answer, err := c.call(ctx, "get_result", "cmd=get kvsname="+c.kvsName+" key="+rootKey)
	return answer["value"], err
}

// WaitsFor describes what Broadcast waits for.
func (*Client) WaitsFor() string {
	return "every rank to call Init, in a barrier of PMI-1, which does not say which has not"
}

// Finish tells the launcher that this rank may exit. cmd=finalize closes the connection for MPI too, so if the
// application has called MPI_Init, Finish leaves that request to MPI_Finalize.
func (c *Client) Finish() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), finishTimeout)
	defer cancel()
	if !c.isSlurm && MPIState() != MPIInitialized {
		_, err = c.call(ctx, "finalize_ack", "cmd=finalize")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err = errors.Join(err, c.socket.close())
	c.socket.fd = -1
	return err
}

// Abort asks the launcher to kill every rank. The launcher sends no reply.
func (c *Client) Abort() {
	ctx, cancel := context.WithTimeout(context.Background(), finishTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.socket.ctx = ctx
	_ = c.socket.writeLine(fmt.Sprint("cmd=abort exitcode=", watchdog.ExitStatus)) // There is nothing else to try.
}

// call sends a request and returns the fields of the reply. Its errors quote only the first word of the
// request, because the rest may hold the secret.
func (c *Client) call(ctx context.Context, expected, request string) (map[string]string, error) {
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

// A State is the state of the application's MPI library, which would use the same connection to the launcher.
type State int

const (
	// MPIAbsent means that no MPI library is loaded.
	MPIAbsent State = iota
	// MPILoaded means that MPI_Init has not been called yet.
	MPILoaded
	// MPIInitialized means that MPI_Init has been called. It stays so after MPI_Finalize.
	MPIInitialized
)
