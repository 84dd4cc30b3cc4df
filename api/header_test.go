package api

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

var (
	comment   = regexp.MustCompile(`(?s)/\*.*?\*/|(?m:^extern "C" \{$|^\}$)`)
	directive = regexp.MustCompile(`(?m)^#(?:define (.*)|.*)$`)
	compound  = regexp.MustCompile(`typedef (struct|enum) (\w+) \{(.*?)\} \w+;`)
	// A field is a pointer to a function, or else one or more names after a type.
	functionField  = regexp.MustCompile(`\(\*(\w+)\)`)
	plainFields    = regexp.MustCompile(`^(.*?[ *])(\w+(?:\[\w+\])?(?:, \w+)*)$`)
	namedParameter = regexp.MustCompile(`(?:(\w) |(\w \*+))\w+([,)])`)
)

// declarations returns what a C header promises, without the names of parameters. Compiled programs also rely on the
// layout of its structures, so gcc computes that.
func declarations(t *testing.T, header string) (lines []string) {
	text := comment.ReplaceAllString(header, "")
	for _, macro := range directive.FindAllStringSubmatch(text, -1) {
		// The macros in lower case only wrap the functions.
		if strings.HasPrefix(macro[1], "SLUICE_") && strings.Contains(macro[1], " ") {
			lines = append(lines, "#define "+strings.TrimSpace(macro[1]))
		}
	}
	text = strings.Join(strings.Fields(directive.ReplaceAllString(text, "")), " ")

	var prints []string
	for _, found := range compound.FindAllStringSubmatch(text, -1) {
		kind, name, body := found[1], found[2], found[3]
		if kind == "enum" {
			for _, constant := range split(body, ",") {
				lines = append(lines, fmt.Sprintf("enum %s: %s", name, constant))
			}
			continue
		}
		prints = append(prints, fmt.Sprintf(`printf("struct %s: %%zu bytes\n", sizeof(%[1]s));`, name))
		for field, declared := range fields(body) {
			prints = append(prints, fmt.Sprintf(`printf("struct %s: %s at byte %%zu\n", offsetof(%[1]s, %[3]s));`, name, declared, field))
		}
	}
	for _, declared := range split(compound.ReplaceAllString(text, ""), ";") {
		lines = append(lines, withoutParameterNames(declared))
	}
	program := header + "\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {\n" + strings.Join(prints, "\n") + "\n}\n"
	return append(lines, split(runC(t, program), "\n")...)
}

func split(text, separator string) (parts []string) {
	for part := range strings.SplitSeq(text, separator) {
		parts = append(parts, strings.TrimSpace(part))
	}
	return slices.DeleteFunc(parts, func(part string) bool { return part == "" })
}

func withoutParameterNames(declared string) string {
	return namedParameter.ReplaceAllString(declared, "$1$2$3")
}

// fields returns the declaration of each field of a structure by its name. New fields may take the place of reserved
// ones, so those are left out.
func fields(body string) map[string]string {
	byName := map[string]string{}
	for _, declared := range split(body, ";") {
		if function := functionField.FindStringSubmatch(declared); function != nil {
			byName[function[1]] = withoutParameterNames(declared)
			continue
		}
		parts := plainFields.FindStringSubmatch(declared)
		for _, declarator := range split(parts[2], ",") {
			name, _, _ := strings.Cut(declarator, "[")
			byName[name] = parts[1] + declarator
		}
	}
	delete(byName, "reserved")
	return byName
}

func runC(t *testing.T, source string) string {
	program := filepath.Join(t.TempDir(), "program")
	gcc := exec.CommandContext(t.Context(), testenv.Program(t, "gcc"), "-x", "c", "-o", program, "-")
	gcc.Stdin, gcc.Stderr = strings.NewReader(source), os.Stderr
	testenv.Check(t, gcc.Run())
	return string(testenv.Must(exec.CommandContext(t.Context(), program).Output()))
}

func TestCListing(t *testing.T) {
	testenv.Listing(t, "c.txt", declarations(t, string(testenv.Must(os.ReadFile("../include/sluice.h")))), *extend)
}

func TestDeclarationsOfAHeader(t *testing.T) {
	lines := declarations(t, `#define SLUICE_GUARD
#define SLUICE_ANY (-1) /* A comment. */
typedef enum mode { FAST = 1, /* Another; */ SLOW = 2 } mode;
typedef struct pair { int a, b; const char *names[2]; int (*call)(void *user); void *reserved[2]; } pair;
typedef long id;
const char *find(const pair *pairs,
                 id which, void **found);
int count(void);`)
	const want = `#define SLUICE_ANY (-1)
const char *find(const pair *, id, void **)
enum mode: FAST = 1
enum mode: SLOW = 2
int count(void)
struct pair: 48 bytes
struct pair: const char *names[2] at byte 8
struct pair: int (*call)(void *) at byte 24
struct pair: int a at byte 0
struct pair: int b at byte 4
typedef long id`
	slices.Sort(lines)
	if got := strings.Join(lines, "\n"); got != want {
		t.Errorf("it declares:\n%s", got)
	}
}
