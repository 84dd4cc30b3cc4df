package gpusuite

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

typedef uint64_t word;

static void *symbol(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

// Every argument of the calls that we make is an integer or a pointer, and takes a
// register or a stack slot of its own. So one signature serves them all.
static int invoke(void *f, word *a) {
	typedef int (*call)(word, word, word, word, word, word, word, word, word, word, word);
	return ((call)f)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
}
*/
import "C"

import (
	"fmt"
	goruntime "runtime"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/gpu"
)

// kernels is PTX for two kernels: spin waits until a word is set, and crash writes through a null pointer.
const kernels = `
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 flag) {
	.reg .pred %unset; .reg .u32 %value; .reg .u64 %address;
	ld.param.u64 %address, [flag];
again:
	ld.volatile.global.u32 %value, [%address];
	setp.eq.u32 %unset, %value, 0;
	@%unset bra again;
	ret;
}
.visible .entry crash(.param .u64 target) {
	.reg .u64 %address;
	ld.param.u64 %address, [target];
	st.global.u64 [%address], %address;
	ret;
}`

// An app is an application's own CUDA code, in a GPU's primary context. It shares no code with Sluice's CUDA
// binding, and panics if a call fails.
type app struct {
	context uint64
	// module is 0 where the driver runs no kernels.
	module uint64
	// flags is pinned, and the GPU sees it at mapped.
	flags  []atomic.Uint32
	mapped uint64
}

func find(name string) unsafe.Pointer {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.symbol(text)
}

func try(name string, args ...uint64) int {
	var words [11]C.word
	for i, arg := range args {
		words[i] = C.word(arg)
	}
	return int(C.invoke(find(name), &words[0]))
}

func call(name string, args ...uint64) {
	if code := try(name, args...); code != 0 {
		panic(fmt.Sprintf("the application's %s gave error %d", name, code))
	}
}

// fetch makes a call whose first argument points to its result.
func fetch(name string, args ...uint64) uint64 {
	result := C.calloc(1, 8)
	defer C.free(result)
	call(name, append([]uint64{address(result)}, args...)...)
	return *(*uint64)(result)
}

func address(p unsafe.Pointer) uint64 { return uint64(uintptr(p)) }

// copyToC returns the address of a copy outside the Go heap, which is never freed.
func copyToC(data []byte) uint64 { return address(C.CBytes(data)) }

func newApp(ordinal int) *app {
	const pageBytes, portableAndMapped = 4096, 3
	page := C.aligned_alloc(pageBytes, pageBytes)
	a := &app{
		context: fetch("cuDevicePrimaryCtxRetain", fetch("cuDeviceGet", uint64(ordinal))),
		flags:   unsafe.Slice((*atomic.Uint32)(page), pageBytes/4),
	}
	clear(a.flags)
	defer a.enter()()
	call("cuMemHostRegister_v2", address(page), pageBytes, portableAndMapped)
	a.mapped = fetch("cuMemHostGetDevicePointer_v2", address(page), 0)
	if find("cuModuleLoadData") != nil {
		a.module = fetch("cuModuleLoadData", copyToC([]byte(kernels+"\x00")))
	}
	return a
}

func (a *app) enter() (leave func()) {
	goruntime.LockOSThread()
	call("cuCtxPushCurrent_v2", a.context)
	return func() {
		fetch("cuCtxPopCurrent_v2")
		goruntime.UnlockOSThread()
	}
}

// isCurrent reports whether the calling thread has the GPU's context.
func (a *app) isCurrent() bool { return fetch("cuCtxGetCurrent") == a.context }

func (a *app) alloc(bytes int) gpu.Pointer {
	defer a.enter()()
	return gpu.Pointer(fetch("cuMemAlloc_v2", uint64(bytes)))
}

func (a *app) free(p gpu.Pointer) {
	defer a.enter()()
	call("cuMemFree_v2", uint64(p))
}

func (a *app) newStream() gpu.Stream {
	const nonBlocking = 1
	defer a.enter()()
	return gpu.Stream(fetch("cuStreamCreate", nonBlocking))
}

func (a *app) memset(stream gpu.Stream, p gpu.Pointer, value byte, bytes int) {
	defer a.enter()()
	call("cuMemsetD8Async", uint64(p), uint64(value), uint64(bytes), uint64(stream))
}

func (a *app) copy(stream gpu.Stream, dst, src gpu.Pointer, bytes int) {
	defer a.enter()()
	call("cuMemcpyAsync", uint64(dst), uint64(src), uint64(bytes), uint64(stream))
}

func (a *app) idle(stream gpu.Stream) bool {
	defer a.enter()()
	return try("cuStreamQuery", uint64(stream)) == 0
}

func (a *app) synchronize(stream gpu.Stream) {
	defer a.enter()()
	call("cuStreamSynchronize", uint64(stream))
}

// capture calls f while a stream captures a graph in global mode. It panics if the capture
// has been invalidated.
func (a *app) capture(stream gpu.Stream, f func()) {
	const global = 0
	defer a.enter()()
	graph := C.calloc(1, 8)
	defer C.free(graph)
	call("cuStreamBeginCapture_v2", uint64(stream), global)
	f()
	call("cuStreamEndCapture", uint64(stream), address(graph))
	call("cuGraphDestroy", *(*uint64)(graph))
}

// occupy keeps a stream busy until finish is called. It uses a kernel if the driver can run kernels.
func (a *app) occupy(stream gpu.Stream) (finish func()) {
	flag, mapped := &a.flags[0], a.mapped
	a.flags = a.flags[1:]
	a.mapped += 4
	if a.module != 0 {
		a.launch(stream, "spin", mapped)
	} else {
		defer a.enter()()
		call("cuStreamWaitValue32_v2", uint64(stream), mapped, 1, 0)
	}
	return func() { flag.Store(1) }
}

func (a *app) launch(stream gpu.Stream, kernel string, argument uint64) {
	defer a.enter()()
	boxed := func(value uint64) uint64 { return copyToC(unsafe.Slice((*byte)(unsafe.Pointer(&value)), 8)) }
	function := fetch("cuModuleGetFunction", a.module, copyToC([]byte(kernel+"\x00")))
	call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, uint64(stream), boxed(boxed(argument)), 0)
}
