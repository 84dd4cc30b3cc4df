//go:build cgo

package ucx

// #include "shim.h"
import "C"

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"github.com/sluice/sluice/internal/net/transport"
)

func check(what string, status C.int) error {
	if status == C.UCS_OK {
		return nil
	}
	return fmt.Errorf("UCX cannot %s: %s", what, C.GoString(C.shim_status(status)))
}

// explain returns what UCX has logged about a failure, or else the name of its status.
func explain(message *C.shim_message, status C.int) string {
	return cmp.Or(C.GoString(&message.text[0]), C.GoString(C.shim_status(status)))
}

// A context wraps a ucp_context, which holds the open devices. It is safe for concurrent use.
type context struct {
	Info
	support
	handle C.uintptr_t
	// domains has the index of each device's memory domain.
	domains map[string]int
}

func newContext(v version, ranks int, settings []setting) (*context, error) {
	var config, handle C.uintptr_t
	status := C.shim_read_config(&config)
	if status != C.UCS_OK {
		return nil, check("read its UCX_* variables", status)
	}
	defer C.shim_release_config(config)
	for _, s := range settings {
		if err := s.apply(config, v.minor); err != nil {
			return nil, err
		}
	}
	status = C.shim_init(&handle, config, oldestMajor, oldestMinor, C.size_t(ranks))
	if status != C.UCS_OK {
		return nil, fmt.Errorf("%w; check UCX_TLS and UCX_NET_DEVICES against ucx_info -d", check("start", status))
	}
	c := &context{
		Info:    Info{Version: fmt.Sprintf("%d.%d.%d", v.major, v.minor, v.patch)},
		support: support{minor: v.minor, cuda: bool(C.shim_has_cuda(handle)), peerMemory: hasPeerMemory()},
		handle:  handle,
	}
	c.findDevices()
	c.NoGPUDirect = c.checkGPUDirect(c.Devices)
	return c, nil
}

// Describe loads UCX and says what it has found.
func Describe() (Info, error) {
	v, err := load()
	if err != nil {
		return Info{}, err
	}
	c, err := newContext(v, 1, generalSettings(v.minor, false))
	if err != nil {
		return Info{}, err
	}
	c.close()
	return c.Info, nil
}

// A mapping is UCX's handle of a memory registration. Zero stands for unregistered memory.
type mapping C.uintptr_t

func addressOf(memory transport.Memory) uintptr {
	if memory.OnGPU() {
		return memory.Device
	}
	return uintptr(unsafe.Pointer(unsafe.SliceData(memory.Host)))
}

// register also returns the key that lets a peer write the memory.
func (c *context) register(memory transport.Memory) (mapping, []byte, error) {
	m := C.shim_mapping{context: c.handle, address: C.uintptr_t(addressOf(memory)), length: C.size_t(memory.Bytes()), on_gpu: C.bool(memory.OnGPU())}
	errno := C.shim_map(&m)
	if errno != 0 {
		return 0, nil, fmt.Errorf("%w: cannot start a thread: %w", transport.ErrNotLocked, syscall.Errno(errno))
	}
	if m.status != C.UCS_OK {
		return 0, nil, fmt.Errorf("%w: UCX cannot register %d B: %s; ulimit -l may be too low",
			transport.ErrNotLocked, memory.Bytes(), explain(&m.message, m.status))
	}
	key := C.shim_pack_key(c.handle, m.memh)
	if err := check("make a remote key", key.status); err != nil {
		c.deregister(mapping(m.memh))
		return 0, nil, err
	}
	defer C.shim_release_key(key.data)
	return mapping(m.memh), C.GoBytes(key.data, C.int(key.size)), nil
}

func (c *context) deregister(m mapping) { C.shim_unmap(c.handle, C.uintptr_t(m)) }

func (c *context) close() { C.shim_cleanup(c.handle) }

// These patterns find the devices in UCX's printed descriptions of a context and of an endpoint. The oldest versions of
// UCX have no other way to list them. resourcePattern also captures the index of the device's memory domain.
var (
	resourcePattern = regexp.MustCompile(`(?m)resource .* md (\d+) .* (\S+/\S+)$`)
	lanePattern     = regexp.MustCompile(`lane\[\d+\]: +\d+:(\S+/\S+)\.\d+ `)
)

// printed returns UCX's description of an endpoint, or of the context if ep is 0.
func (c *context) printed(ep endpoint) string {
	text := C.shim_print(c.handle, C.uintptr_t(ep))
	defer C.free(unsafe.Pointer(text))
	return C.GoString(text)
}

func (c *context) findDevices() {
	c.domains = map[string]int{}
	for _, match := range resourcePattern.FindAllStringSubmatch(c.printed(0), -1) {
		c.Devices = append(c.Devices, match[2])
		c.domains[match[2]], _ = strconv.Atoi(match[1]) // The pattern admits only digits.
	}
}

func (c *context) devicesOf(ep endpoint) (devices []string) {
	for _, match := range lanePattern.FindAllStringSubmatch(c.printed(ep), -1) {
		if !slices.Contains(devices, match[1]) {
			devices = append(devices, match[1])
		}
	}
	return devices
}

// hasTransport reports whether any device's name starts with one of the prefixes.
func hasTransport(devices []string, prefixes ...string) bool {
	return slices.ContainsFunc(devices, func(device string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(device, prefix) })
	})
}

// hasRDMA reports whether any device has RDMA writes in hardware. It ignores rc_gda, whose writes only a GPU can start.
func hasRDMA(devices []string) bool {
	return hasTransport(devices, "rc_verbs/", "rc_mlx5/", "dc_mlx5/")
}

// checkNICs fails unless every NIC that may carry an RDMA write has registered the memory of a key.
//
// ucp_mem_map skips a NIC that does not support the kind of memory, and still succeeds. UCX would then emulate the
// writes, which aborts some versions. A key begins with a little-endian bitmap of the domains that have the memory.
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
