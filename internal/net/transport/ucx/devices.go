//go:build cgo

package ucx

// #include "shim.h"
import "C"

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// These find the devices in what UCX prints of a context and of an endpoint, each after the
// index of its memory domain. Its oldest versions have no other way to tell.
var (
	resourcePattern = regexp.MustCompile(`(?m)resource .* md (\d+) .* (\S+/\S+)$`)
	lanePattern     = regexp.MustCompile(`lane\[\d+\]: +\d+:(\S+/\S+)\.\d+ `)
)

// printed returns what UCX says of an endpoint, or of the context for 0.
func (c *context) printed(ep endpoint) string {
	text := C.shim_print(c.handle, C.uintptr_t(ep))
	defer C.free(unsafe.Pointer(text))
	return C.GoString(text)
}

// findDevices fills in the context's devices and their memory domains.
func (c *context) findDevices() {
	c.domains = map[string]int{}
	for _, match := range resourcePattern.FindAllStringSubmatch(c.printed(0), -1) {
		c.Devices = append(c.Devices, match[2])
		c.domains[match[2]], _ = strconv.Atoi(match[1]) // The pattern admits only digits.
	}
}

// devicesOf returns the devices that an endpoint uses.
func (c *context) devicesOf(ep endpoint) (devices []string) {
	for _, match := range lanePattern.FindAllStringSubmatch(c.printed(ep), -1) {
		if !slices.Contains(devices, match[1]) {
			devices = append(devices, match[1])
		}
	}
	return devices
}

// hasTransport reports whether the name of any of some devices has one of some prefixes.
func hasTransport(devices []string, prefixes ...string) bool {
	return slices.ContainsFunc(devices, func(device string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(device, prefix) })
	})
}

// hasRDMA reports whether any of some devices has remote writes in hardware. That of rc_gda
// does not count, since only a GPU's kernels can start them.
func hasRDMA(devices []string) bool {
	return hasTransport(devices, "rc_verbs/", "rc_mlx5/", "dc_mlx5/")
}

// checkNICs fails unless each NIC that may carry a put has registered the memory of a key.
//
// ucp_mem_map passes over a NIC that does not take the memory's kind, and still succeeds. UCX
// would then emulate the puts, which aborts some versions. Its key begins with a little-endian
// bitmap of the memory domains that have the memory.
func (c *context) checkNICs(key []byte) error {
	for i, device := range c.Devices {
		domain := c.domains[device]
		if hasRDMA(c.Devices[i:i+1]) && key[domain/8]&(1<<(domain%8)) == 0 {
			return fmt.Errorf("UCX did not register the memory with %s; it leaves a NIC out under UCX_IB_GPU_DIRECT_RDMA=no, "+
				"and for memory from cudaMallocAsync", device)
		}
	}
	return nil
}
