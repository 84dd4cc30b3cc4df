package ucx

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
)

var (
	constantPattern = regexp.MustCompile(`(?m)^\t(UC\w+) = `)
	scalarPattern   = regexp.MustCompile(`(?m)^typedef (?:struct \w+ \*|\w+ |void \*)(\w+_h|ucs_\w+|\w+_mode_t);`)
	structPattern   = regexp.MustCompile(`(?s)typedef struct \{\n(.*?)\n\} (\w+);`)
	// fieldPattern leaves out the fields that begin with "_".
	fieldPattern = regexp.MustCompile(`(?m)^\t(?:[\w ]+\(\*(\w+)\).*|.*[ *]([a-z]\w*));$`)
)

// facts returns C expressions, each of which must be the same by our declarations as by UCX's, and the structs that
// must be no smaller by ours.
func facts(abi string) (same, structs []string) {
	for _, m := range constantPattern.FindAllStringSubmatch(abi, -1) {
		same = append(same, m[1])
	}
	for _, m := range scalarPattern.FindAllStringSubmatch(abi, -1) {
		same = append(same, "sizeof("+m[1]+")", "("+m[1]+")-1 < ("+m[1]+")0")
	}
	for _, s := range structPattern.FindAllStringSubmatch(abi, -1) {
		structs = append(structs, s[2])
		for _, m := range fieldPattern.FindAllStringSubmatch(s[1], -1) {
			same = append(same, fmt.Sprintf("offsetof(%s, %s)", s[2], m[1]+m[2]), fmt.Sprintf("sizeof(((%s *)0)->%s)", s[2], m[1]+m[2]))
		}
	}
	return same, structs
}

// compile returns the output of a C program, or else the compiler's complaints.
func compile(t *testing.T, install ucxtest.Install, source string) (output, complaints string) {
	t.Helper()
	program := filepath.Join(t.TempDir(), "check")
	gcc := exec.CommandContext(t.Context(), testenv.Program(t, "gcc"),
		"-Wall", "-Werror", "-Wno-deprecated-declarations", "-I.", "-I"+install.Include(), "-o", program, "-xc", "-")
	gcc.Stdin = strings.NewReader(source)
	if text, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Sprintf("%v\n%s", err, text)
	}
	text, err := exec.CommandContext(t.Context(), program).Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(text), ""
}

// disagreements has one program print what abi says as assertions, and compiles those and the whole shim against UCX's
// header.
func disagreements(t *testing.T, install ucxtest.Install, abi string) string {
	t.Helper()
	same, structs := facts(abi)
	var printer strings.Builder
	fmt.Fprintf(&printer, "%s\nint main(void) {\n", abi)
	assert := func(expression, relation string) {
		fmt.Fprintf(&printer, `printf("_Static_assert((long)(%[1]s) %[2]s %%ld, \"%[1]s\");\n", (long)(%[1]s));`+"\n", expression, relation)
	}
	for _, expression := range same {
		assert(expression, "==")
	}
	for _, name := range structs {
		assert("sizeof("+name+")", "<=")
	}
	assertions, complaints := compile(t, install, printer.String()+"}\n")
	if complaints != "" {
		t.Fatal(complaints)
	}
	_, complaints = compile(t, install, `#include <stddef.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/log_def.h>
void ucs_debug_disable_signals(void); // It is exported, but its header is not installed.
#define SLUICE_UCX_ABI_H
#include "load.h"
#define X(name, result, ...) _Static_assert(__builtin_types_compatible_p(__typeof__(&name), result (*)(__VA_ARGS__)), #name);
UCX_SYMBOLS(X)
int main(void) {}
`+assertions)
	return complaints
}

func TestShimAgreesWithTheHeaders(t *testing.T) {
	text, err := os.ReadFile("abi.h")
	if err != nil {
		t.Fatal(err)
	}
	abi := string(text)
	ucxtest.Each(t, func(t *testing.T, install ucxtest.Install) {
		if complaints := disagreements(t, install, abi); complaints != "" {
			t.Fatal(complaints)
		}
		spoilt := strings.NewReplacer(
			"UCP_FEATURE_AM = 1 << 6", "UCP_FEATURE_AM = 1 << 5", "int8_t ucs_status_t", "int ucs_status_t",
			"_user_data[18]", "_user_data[17]", "\tvoid (*cb)", "\tlong _gap;\n\tvoid (*cb)",
		).Replace(abi)
		complaints := disagreements(t, install, spoilt)
		for _, fact := range []string{"UCP_FEATURE_AM", "sizeof(ucs_status_t)", "offsetof(ucp_worker_params_t, event_fd)", "offsetof(ucp_err_handler_t, cb)"} {
			if !strings.Contains(complaints, `failed: "`+fact+`"`) {
				t.Errorf("a wrong %s went unnoticed:\n%s", fact, complaints)
			}
		}
	})
}
