package rendezvous

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/job/rendezvous/pmi"
)

// claimed holds the addresses that this process has bound. Asking the socket instead would leave a
// call in its queue at each Init, and a full queue does not say who is listening.
var claimed sync.Map

// Claim reserves for this process the rank that its variables name, until it ends. It fails if
// another process of this host has done so: a rank's children inherit its variables, and
// must not speak to the launcher or the other ranks in its name. A wrapper script claims
// nothing, so the program under it does.
//
// The claim is a socket in the abstract namespace, which the kernel frees with the process.
// Where none can be made, the rank does without.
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
		return nil //nolint:nilerr // What Init opens next will name the shortage.
	}
	if err = unix.Bind(fd, address); err == nil {
		// It never accepts. The kernel tells a caller who is listening all the same.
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
		"or was given the same rank. To run this program as a job of its own, start it with these variables:\n%s", ErrEnvironment, holder, aloneSettings)
}

// claimAddress is a hash, because every user can list the addresses.
func claimAddress(kind *launcherKind, getenv environ) *unix.SockaddrUnix {
	var text []byte
	if kind == pmiLauncher {
		// Its variables are the same in every job of one size, and its socket is not.
		inode, _ := pmi.Identify(getenv(pmiFD))
		text = fmt.Append(text, inode)
	} else {
		for _, name := range slices.Concat(kind.variables, []string{envToken, envRoot}) {
			text = fmt.Appendf(text, "%s=%q ", name, getenv(name))
		}
	}
	return &unix.SockaddrUnix{Name: fmt.Sprintf("@sluice-rank-%d-%x", os.Geteuid(), sha256.Sum256(text))}
}

// holderOf names the process that listens at address. It returns "" if that is this one, is another
// user's, or has ended and left the socket to a forked child.
func holderOf(fd int, address *unix.SockaddrUnix) string {
	const unknown = "another process"
	if unix.Connect(fd, address) != nil {
		return unknown // It is about to listen, or its queue is full.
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
