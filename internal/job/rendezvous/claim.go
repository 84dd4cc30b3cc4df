package rendezvous

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/job/rendezvous/pmi"
)

// claimed holds the addresses that this process has bound. Without it, each Init would connect to the socket to find
// out who holds it. Those connections stay in the backlog, and once that is full, no process can identify the holder.
var claimed sync.Map

// Claim reserves the rank that the environment names, until this process exits. It fails if another process on
// this host has reserved that rank. A rank's children inherit its variables, and must not talk to the launcher
// or to other ranks in its name. A wrapper script never calls Claim, so the program under it succeeds.
//
// The reservation is a socket in the abstract namespace, which the kernel frees when the process exits. If no
// socket can be created, the rank goes on without a reservation.
func Claim(getenv func(string) string) error {
	kind := recognize(getenv)
	if kind == nil || kind == closedPMILauncher || kind.startedOne(getenv) || isSetByHand(getenv) && getenv(envSize) == "1" {
		return nil
	}
	address := claimAddress(kind, getenv)
	if _, isOurs := claimed.Load(address.Name); isOurs {
		return nil
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil //nolint:nilerr // Init reports the shortage when it next opens something.
	}
	proc.CloseOnFork(fd)
	if err := unix.Bind(fd, address); err == nil {
		// This socket never accepts, but the kernel still tells a connecting process who is listening.
		_ = unix.Listen(fd, unix.SOMAXCONN)
		claimed.Store(address.Name, true)
		return nil
	}
	defer unix.Close(fd) //nolint:errcheck // Nothing was written.
	holder := holderOf(fd, address)
	if holder == "" {
		return nil
	}
	return fmt.Errorf("%w: %s has already joined the job as the rank that this process's variables name, so this one is its child "+
		"or was given the same rank. To run this program as a job of its own, start it with these variables:\n%s", ErrEnvironment, holder, singletonSettings)
}

// claimAddress hashes the launcher's variables, because they include the token and every user can list the addresses.
func claimAddress(kind *launcherKind, getenv environ) *unix.SockaddrUnix {
	var text []byte
	if kind == pmiLauncher {
		// PMI-1's variables are the same in every job of one size, but its socket differs.
		inode, _ := pmi.Identify(getenv(pmiFD))
		text = fmt.Append(text, inode)
	} else {
		for _, name := range slices.Concat(kind.variables, []string{envToken, envRoot}) {
			text = fmt.Appendf(text, "%s=%q ", name, getenv(name))
		}
	}
	return &unix.SockaddrUnix{Name: fmt.Sprintf("@sluice-rank-%d-%x", os.Geteuid(), sha256.Sum256(text))}
}

// holderOf names the process that listens at address. It returns "" if that is this process, belongs to another
// user, or has exited and left the socket to a forked child.
func holderOf(fd int, address *unix.SockaddrUnix) string {
	const unknown = "another process"
	if err := unix.Connect(fd, address); err != nil {
		return unknown // It is about to listen, or its backlog is full.
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	switch {
	case err != nil || int(peer.Uid) != os.Geteuid() || int(peer.Pid) == os.Getpid():
		return ""
	case peer.Pid == 0: // It is in another PID namespace.
		return unknown
	case errors.Is(unix.Kill(int(peer.Pid), 0), unix.ESRCH):
		return ""
	}
	return fmt.Sprint("process ", peer.Pid)
}
