package gputest

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

const shimHeader = "../../gpu/cuda/abi.h"

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// conform compares text, one of our headers, with NVIDIA's header, and returns the differences as an error.
func conform(t *testing.T, text, nvidiaHeader string) error {
	t.Helper()
	includeDir := filepath.Dir(nvidiaFile(t, "include/"+nvidiaHeader))
	h, err := parseHeader(text)
	if err != nil {
		return err
	}
	gcc := exec.CommandContext(t.Context(), testenv.Program(t, "gcc"),
		"-fsyntax-only", "-fno-diagnostics-show-caret", "-isystem", includeDir, "-x", "c", "-")
	gcc.Stdin = strings.NewReader(h.assertions(nvidiaHeader))
	if output, err := gcc.CombinedOutput(); err != nil {
		return fmt.Errorf("gcc: %w\n%s", err, output)
	}
	return nil
}

func TestOurHeadersAgreeWithNVIDIAs(t *testing.T) {
	for ours, theirs := range map[string]string{
		shimHeader:             "cuda.h",
		driverDir + "/types.h": "cuda.h",
		nvmlDir + "/types.h":   "nvml.h",
	} {
		if err := conform(t, string(readFile(t, ours)), theirs); err != nil {
			t.Errorf("%s disagrees with %s: %v", ours, theirs, err)
		}
	}
}

func TestWrongHeadersAreCaught(t *testing.T) {
	const list = "#define CUDA_SYMBOLS(X) \\\n\tX(cuInit, unsigned) \\\n\t"
	for _, c := range []struct{ text, want string }{
		{"typedef unsigned CUdeviceptr;", "CUdeviceptr is another type"},
		{"typedef struct CUevent_st *CUstream;", "CUstream is another type"},
		{"enum { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 3 };", "CU_MEMORYTYPE_DEVICE has another value"},
		{"enum { CU_INVENTED = 1 };", "undeclared"},
		{"typedef struct { char reserved[32]; } CUipcMemHandle;", "CUipcMemHandle has another size"},
		{"typedef struct { size_t srcY, srcXInBytes; } CUDA_MEMCPY2D;", "CUDA_MEMCPY2D.srcY has another offset"},
		{"typedef struct { unsigned srcXInBytes; } CUDA_MEMCPY2D;", "CUDA_MEMCPY2D.srcXInBytes has another type"},
		{list + "X(cuMemAlloc_v2, CUdeviceptr *, unsigned)", "cuMemAlloc_v2 has another signature"},
		{list + "X(cuIpcOpenMemHandle_v2, CUdeviceptr *, CUipcMemHandle *, unsigned)", "cuIpcOpenMemHandle_v2 has another signature"},
		{list + "X(cuMemFree, CUdeviceptr)", "cuMemFree is not what cuMemFree maps to"},
		{list + "X(cuCtxSynchronize_v2, CUcontext)", "cuCtxSynchronize_v2 is not what cuCtxSynchronize maps to"},
		{"#define CU_IPC_HANDLE_SIZE 64", "cannot check"},
	} {
		if err := conform(t, c.text, "cuda.h"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngot error %v, want one with %q", c.text, err, c.want)
		}
	}
}

func TestStandInsCompileAgainstNVIDIAsHeaders(t *testing.T) {
	testenv.Program(t, "gcc")
	for _, c := range []struct{ dir, header, symbol string }{
		{driverDir, "cuda.h", "cuEventQuery"},
		{nvmlDir, "nvml.h", "nvmlEventSetFree"},
	} {
		t.Run(c.header, func(t *testing.T) {
			genuine := nvidiaFile(t, "include/"+c.header)
			build := func(includeDir string) error {
				_, err := compile(c.dir, "-DSTANDIN_REAL_HEADERS", "-Werror", "-O0", "-isystem", includeDir)
				return err
			}
			if err := build(filepath.Dir(genuine)); err != nil {
				t.Error(err)
			}

			// The build must fail if one function is declared differently.
			altered := filepath.Join(t.TempDir(), c.header)
			text := fmt.Sprintf("#define %[1]s unused\n#include %[2]q\n#undef %[1]s\nint %[1]s(double);\n", c.symbol, genuine)
			if err := os.WriteFile(altered, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			if err := build(filepath.Dir(altered)); err == nil || !strings.Contains(err.Error(), "conflicting types") {
				t.Errorf("with %s altered, got error %v, want conflicting types", c.symbol, err)
			}
		})
	}
}

// exports returns the functions that the loader would find in a library.
func exports(t *testing.T, library string) []string {
	t.Helper()
	file, err := elf.NewFile(bytes.NewReader(readFile(t, library)))
	if err != nil {
		t.Fatal(err)
	}
	symbols, err := file.DynamicSymbols()
	if err != nil {
		t.Fatal(err)
	}
	var found []string
	for _, s := range symbols {
		if s.Section != elf.SHN_UNDEF && elf.ST_TYPE(s.Info) == elf.STT_FUNC {
			found = append(found, s.Name)
		}
	}
	return found
}

func unresolved(t *testing.T, library string, wanted []string) []string {
	t.Helper()
	have := exports(t, library)
	return slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return slices.Contains(have, name) })
}

func TestEverySymbolResolves(t *testing.T) {
	stub, standIn := StubLibrary(t), Library(t)
	h, err := parseHeader(string(readFile(t, shimHeader)))
	if err != nil {
		t.Fatal(err)
	}
	var shim []string
	for _, s := range h.symbols {
		shim = append(shim, s.name)
	}
	modelled := slices.DeleteFunc(exports(t, standIn), func(name string) bool { return strings.HasPrefix(name, "standin_") })

	const invented = "cuInit_v99"
	for _, c := range []struct {
		name, library string
		symbols       []string
	}{
		{"the shim's in NVIDIA's stub", stub, shim},
		{"the shim's in the stand-in", standIn, shim},
		{"the stand-in's in NVIDIA's stub", stub, modelled},
		{"the stand-in NVML's in NVIDIA's stub", nvidiaFile(t, "lib/stubs/libnvidia-ml.so"), exports(t, NVML(standIn))},
	} {
		got := unresolved(t, c.library, append(c.symbols, invented))
		if len(c.symbols) == 0 || !slices.Equal(got, []string{invented}) {
			t.Errorf("%s: of %d symbols and an invented one, %v are missing", c.name, len(c.symbols), got)
		}
	}
}

func TestNVMLCanLackASymbol(t *testing.T) {
	const omitted = "nvmlEventSetWait_v2"
	library := Library(t)
	all := exports(t, NVML(library))
	OmitFromNVML(t, library, omitted)
	if got := unresolved(t, NVML(library), all); !slices.Equal(got, []string{omitted}) {
		t.Errorf("%v are missing, want only %s", got, omitted)
	}
	if _, err := nvmlImageWithout("nvmlInvented"); err == nil {
		t.Error("a symbol that does not exist was omitted without complaint")
	}
}
