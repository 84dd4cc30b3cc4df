package clustertest

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

static void *library;

// MPICH's handles are integers and Open MPI's are addresses. Both are passed in a register.
static uintptr_t world = 0x44000000, byte = 0x4c00010d;

static int mpi_load(const char *name) {
	if (!(library = dlopen(name, RTLD_NOW))) return -1;
	if (dlsym(library, "ompi_mpi_comm_world")) {
		world = (uintptr_t)dlsym(library, "ompi_mpi_comm_world");
		byte = (uintptr_t)dlsym(library, "ompi_mpi_byte");
	}
	return 0;
}

#define CALL(name, ...) ((int (*)(__VA_ARGS__))dlsym(library, name))

static int mpi_init(int *rank, int *size) {
	return CALL("MPI_Init", void *, void *)(NULL, NULL) ||
		CALL("MPI_Comm_rank", uintptr_t, int *)(world, rank) || CALL("MPI_Comm_size", uintptr_t, int *)(world, size);
}

static int mpi_allgather(void *own, int bytes, void *all) {
	return CALL("MPI_Allgather", void *, int, uintptr_t, void *, int, uintptr_t, uintptr_t)(own, bytes, byte, all, bytes, byte, world);
}

static int mpi_finalize(void) { return CALL("MPI_Finalize", void)(); }
*/
import "C"

import (
	"context"
	"fmt"
	"unsafe"
)

// An MPI is a real MPI library, for the tests' programs. It is loaded at run time, so that
// one program serves for MPICH and Open MPI, and needs the headers of neither.
type MPI struct{ Rank, Size int }

// Load loads the library of that name.
func (*MPI) Load(library string) error {
	name := C.CString(library)
	defer C.free(unsafe.Pointer(name))
	return mpiError("dlopen of "+library, C.mpi_load(name))
}

// Init calls MPI_Init, and sets the rank and the size.
func (m *MPI) Init() error {
	var rank, size C.int
	status := C.mpi_init(&rank, &size)
	m.Rank, m.Size = int(rank), int(size)
	return mpiError("MPI_Init", status)
}

// AllGather calls MPI_Allgather.
func (*MPI) AllGather(_ context.Context, own, all []byte) error {
	return mpiError("MPI_Allgather", C.mpi_allgather(unsafe.Pointer(&own[0]), C.int(len(own)), unsafe.Pointer(&all[0])))
}

// Finalize calls MPI_Finalize.
func (*MPI) Finalize() error { return mpiError("MPI_Finalize", C.mpi_finalize()) }

func mpiError(call string, status C.int) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s failed with %d", call, status)
}
