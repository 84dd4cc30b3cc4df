//go:build cgo

package main

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// declaredFunctions returns the parameters of each function in the header, by the function's name.
func declaredFunctions(t *testing.T) map[string]string {
	functions := map[string]string{}
	declaration := regexp.MustCompile(`(?m)^(?:const )?\w+ \*?(sluice_\w+)\(([^;]*)\);`)
	for _, found := range declaration.FindAllStringSubmatch(read("include/sluice.h"), -1) {
		functions[found[1]] = found[2]
	}
	if functions["sluice_init"] == "" {
		t.Fatal("found no sluice_init in the header")
	}
	return functions
}

func TestLibraryExportsExactlyTheHeadersFunctions(t *testing.T) {
	needLibrary(t)
	library := testenv.Must(elf.Open(filepath.Join(built, "libsluice.so")))
	defer func() { testenv.Check(t, library.Close()) }()
	if soname := testenv.Must(library.DynString(elf.DT_SONAME)); !slices.Equal(soname, []string{"libsluice.so.0"}) {
		t.Errorf("the soname is %q", soname)
	}
	unexported := declaredFunctions(t)
	for _, symbol := range testenv.Must(library.DynamicSymbols()) {
		if symbol.Section == elf.SHN_UNDEF || elf.ST_BIND(symbol.Info) == elf.STB_LOCAL {
			continue
		}
		if unexported[symbol.Name] == "" {
			t.Errorf("the library exports %s, which the header does not declare", symbol.Name)
		}
		delete(unexported, symbol.Name)
	}
	for name := range unexported {
		t.Errorf("the library does not export %s", name)
	}
}

func TestSuiteUsesAndMisusesEveryFunction(t *testing.T) {
	var uses string
	for _, path := range testenv.Must(filepath.Glob("testdata/*/*.c")) {
		if !strings.HasPrefix(filepath.Base(path), "misuse") {
			uses += read("cmd/libsluice/" + path)
		}
	}
	misuses := read("cmd/libsluice/testdata/suite/misuse_calls.c")
	acceptNull := []string{"sluice_value_free", "sluice_set_interrupt", "sluice_at", "sluice_add_thread"}
	pointerOrHandle := regexp.MustCompile(`\*|sluice_(runtime|group|plan|future) `)
	for name, parameters := range declaredFunctions(t) {
		if !strings.Contains(uses, name+"(") {
			t.Errorf("no program in testdata calls %s", name)
		}
		if pointerOrHandle.MatchString(parameters) && !slices.Contains(acceptNull, name) && !strings.Contains(misuses, name+"(") {
			t.Errorf("testdata/suite/misuse_calls.c does not call %s", name)
		}
	}
}

// strictProgram includes the header twice and before any other, and uses its macros.
const strictProgram = `#include <sluice.h>
#include <sluice.h>

int main(void)
{
	sluice_runtime rt;
	sluice_region region;
	sluice_code (*close_function)(sluice_runtime) = sluice_close;
	const int64_t shape[SLUICE_MAX_DIMS] = {1, 0, 0, 0};
	if (sluice_init(NULL, &rt) || sluice_alloc(rt, SLUICE_HOST, SLUICE_OPAQUE(sizeof rt), 1, shape, &region))
		return 1;
	return sluice_wait(rt, NULL, 0, SLUICE_FOREVER) || close_function(rt);
}
`

func TestHeaderIsStrictC99AndCxx(t *testing.T) {
	needLibrary(t)
	for name, line := range map[string]string{
		"c99":          "gcc -x c -std=c99 -Wstrict-prototypes",
		"without-site": "gcc -x c -std=c99 -DSLUICE_NO_SITES",
		"c++11":        "g++ -x c++ -std=c++11",
		"c++20":        "g++ -x c++ -std=c++20",
	} {
		t.Run(name, func(t *testing.T) {
			words, program := strings.Fields(line), filepath.Join(t.TempDir(), "strict")
			testenv.Check(t, os.WriteFile(program+".c", []byte(strictProgram), 0o600))
			testenv.Check(t, compile(testenv.Program(t, words[0]), program, append(words[1:], "-pedantic", "-Wshadow", "-Wconversion", program+".c")...))
			job{ranks: 1}.exits(t, 0, program)
		})
	}
}
