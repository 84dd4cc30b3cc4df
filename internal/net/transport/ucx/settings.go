//go:build cgo

package ucx

// #include "shim.h"
import "C"

import (
	"fmt"
	"strconv"
	"unsafe"
)

const (
	// lastIBCacheMinor is the last UCX whose InfiniBand module caches registrations itself.
	lastIBCacheMinor = 15
	// prefixedMinor is the first UCX that wants the module's prefix on a setting. Older ones reject the prefix.
	prefixedMinor = 17
	// nearNICsMinor is the first UCX that may register a GPU's memory with only the nearest NICs.
	nearNICsMinor = 21
)

// A setting is the variable "UCX_" + module + name, for one context. Unless it is forced, the user's variable wins.
type setting struct {
	module, name, value string
	forced              bool
}

// generalSettings returns the settings that do not depend on the devices.
func generalSettings(minor int, automatic bool) []setting {
	// UCX does not see Go unmap memory, so its cache would mistake new pages at a reused address for registered ones.
	settings := []setting{{name: "RCACHE_ENABLE", value: "n", forced: true}}
	if minor < gpuPutMinor {
		// Such a UCX is never given GPU memory. Its cuda_copy transport, an accelerator device, would page-lock all
		// host memory that is registered, on any thread.
		settings = append(settings, setting{name: "ACC_DEVICES", value: "", forced: true})
	}
	if minor >= nearNICsMinor {
		// Any NIC may carry an RDMA write, so checkNICs refuses memory that one of them has not registered.
		settings = append(settings, setting{name: "MAX_HCA_PER_GPU", value: "inf", forced: true})
	}
	if automatic {
		settings = append(settings, setting{name: "TLS", value: "^tcp"})
	}
	return settings
}

// deviceSettings returns the settings of the modules that drive the devices. UCX warns about those of other modules.
func deviceSettings(minor int, devices []string) (settings []setting) {
	if minor <= lastIBCacheMinor && hasTransport(devices, "rc_", "dc_", "ud_") {
		// The InfiniBand module's cache would go stale too (see generalSettings).
		settings = append(settings, setting{module: "IB_", name: "REG_METHODS", value: "direct", forced: true})
	}
	if !hasTransport(devices, "tcp/") {
		return settings
	}
	settings = append(settings,
		// Connecting must not hold the rank's lock for as long as a host is silent.
		setting{module: "TCP_", name: "CONN_NB", value: "y"},
		// RDMA writes then become active messages, which UCX drops once their endpoint closes. Revoke relies on that.
		setting{module: "TCP_", name: "PUT_ENABLE", value: "n"})
	if !hasRDMA(devices) {
		// By default UCX copies even the largest message before it writes it to a socket.
		settings = append(settings, setting{name: "ZCOPY_THRESH", value: "16k"})
	}
	// By default each 8 KiB costs a system call. The two sizes must match, so set both or neither.
	tx, rx := setting{module: "TCP_", name: "TX_SEG_SIZE", value: "256k"}, setting{module: "TCP_", name: "RX_SEG_SIZE", value: "256k"}
	if !tx.givenByUser() && !rx.givenByUser() {
		settings = append(settings, tx, rx)
	}
	return settings
}

// portSetting makes UCX's TCP transport listen on the given port of each of its devices.
func portSetting(port int) setting {
	return setting{module: "TCP_", name: "PORT_RANGE", value: strconv.Itoa(port), forced: true}
}

func (s setting) variable() string { return "UCX_" + s.module + s.name }

// givenByUser reads C's environment, as UCX does. When Sluice is loaded as a C library, Go's copy of the environment
// lacks the variables that the program has set since.
func (s setting) givenByUser() bool {
	name := C.CString(s.variable())
	defer C.free(unsafe.Pointer(name))
	return C.getenv(name) != nil
}

// apply changes a configuration that UCX has read from the environment.
func (s setting) apply(config C.uintptr_t, minor int) error {
	if !s.forced && s.givenByUser() {
		return nil
	}
	key := s.name
	if minor >= prefixedMinor {
		key = s.module + s.name
	}
	name, value := C.CString(key), C.CString(s.value)
	defer C.free(unsafe.Pointer(name))
	defer C.free(unsafe.Pointer(value))
	return check(fmt.Sprintf("take the setting %s=%s", s.variable(), s.value), C.shim_modify_config(config, name, value))
}
