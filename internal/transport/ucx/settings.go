//go:build cgo

package ucx

import (
	"os"
	"sync"
)

// A setting is one of UCX's variables. Unless it is forced, the user's value wins.
type setting struct {
	name, value string
	forced      bool
}

// loadSettings are read as the library loads.
var loadSettings = []setting{
	// Go needs its own handlers of SIGSEGV and SIGHUP, and its own signal stacks.
	{"UCX_ERROR_SIGNALS", "", true},
	{"UCX_HANDLE_ERRORS", "", true},
	{"UCX_DEBUG_SIGNO", "0", true},
	// UCX would patch the C library's munmap while other threads run it, and Go's
	// own calls would still pass it by.
	{"UCX_MEM_EVENTS", "n", false},
	// Standard output is the application's.
	{"UCX_LOG_FILE", "stderr", false},
}

// contextSettings are read as a context is made.
func contextSettings(minor int, unasked bool) (settings []setting) {
	// UCX does not see Go unmap memory, so its cache would take new pages for the
	// registered ones that had their address.
	if minor >= 14 {
		settings = append(settings, setting{"UCX_RCACHE_ENABLE", "n", true})
	}
	if len(RDMAPorts()) == 0 {
		// Left to choose, UCX copies even the largest message before it writes it to a socket.
		settings = append(settings, setting{"UCX_ZCOPY_THRESH", "16k", false})
	} else if minor <= 14 {
		settings = append(settings, setting{"UCX_IB_REG_METHODS", "direct", true})
	}
	if unasked {
		settings = append(settings, setting{"UCX_TLS", "^tcp", false})
	}
	return settings
}

// tcpSettings are read as a worker is made. UCX warns of them if it has no TCP device.
func tcpSettings() []setting {
	settings := []setting{
		// Connecting must not hold the rank's lock for as long as a host is silent.
		{"UCX_TCP_CONN_NB", "y", false},
		// Puts are then made of active messages, which UCX drops once their endpoint
		// has been closed. Revoke relies on that.
		{"UCX_TCP_PUT_ENABLE", "n", false},
	}
	// The default of 8 KiB costs a system call each. The two sizes must suit each other.
	const tx, rx = "UCX_TCP_TX_SEG_SIZE", "UCX_TCP_RX_SEG_SIZE"
	if os.Getenv(tx) == "" && os.Getenv(rx) == "" {
		settings = append(settings, setting{tx, "256k", false}, setting{rx, "256k", false})
	}
	return settings
}

// environment is held while the process's environment has our settings.
var environment sync.Mutex

// withSettings calls f with the settings in the environment, and then takes them out
// again, so that they reach no child process and no other user of UCX.
func withSettings(settings []setting, f func()) {
	for _, s := range settings {
		switch old, given := os.LookupEnv(s.name); {
		case !given:
			defer func() { _ = os.Unsetenv(s.name) }()
		case s.forced:
			defer func() { _ = os.Setenv(s.name, old) }()
		default:
			continue
		}
		_ = os.Setenv(s.name, s.value) // Only a malformed name fails.
	}
	f()
}
