package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// snippetHead is the start of a file for those of the guide's code blocks that are not whole files.
const snippetHead = `package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/runtime"
)
`

// fencedBlocks returns the code blocks in a language on a page of the manual.
func fencedBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + page)
	testenv.Check(t, err)
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllSubmatch(text, -1) {
		blocks = append(blocks, string(match[1]))
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block", page, language)
	}
	return blocks
}

// stripped is a build flag that halves the time for linking.
const stripped = "-ldflags=-s -w"

// goTool runs the go command in this module, so that files given as arguments can import the module's packages.
func goTool(t *testing.T, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), testenv.Program(t, "go"), args...)
	command.Env = append(os.Environ(), "SLUICE_ARGS=")
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

func TestGuideCodeWorks(t *testing.T) {
	if testenv.Race {
		t.Skip("the guide's programs are built separately, so the race detector would not see them")
	}
	dir := t.TempDir()
	program, test, snippets := filepath.Join(dir, "main.go"), filepath.Join(dir, "main_test.go"), filepath.Join(dir, "snippets.go")
	snippetsTest, err := os.ReadFile("testdata/snippets_test.go")
	testenv.Check(t, err)
	calls := filepath.Join(dir, "snippets_test.go")
	sources := map[string]string{snippets: snippetHead, calls: string(snippetsTest)}
	for _, block := range slices.Concat(fencedBlocks(t, "guide.md", "go"), fencedBlocks(t, "mpi.md", "go"), fencedBlocks(t, "collectives.md", "go")) {
		switch {
		case strings.Contains(block, "\nfunc main()"):
			sources[program] += block
		case strings.Contains(block, "\nfunc Test"):
			sources[test] += block
		default:
			sources[snippets] += block
		}
	}
	for path, source := range sources {
		testenv.Check(t, os.WriteFile(path, []byte(source), 0o600))
	}

	hello, want := filepath.Join(dir, "hello"), fencedBlocks(t, "guide.md", "text")[0]
	goTool(t, "build", stripped, "-o", hello, program)
	for _, line := range []string{"run -n 2 --", "run -n 2 -nodes 2 --"} {
		if got := sluice(t, line, hello).succeeds(); got != want {
			t.Errorf("sluice %s ./hello printed %q, and the guide says %q", line, got, want)
		}
	}
	output := goTool(t, "test", "-v", "-vet=off", program, snippets, test, calls)
	find(t, output, `^--- PASS: TestWork `)
	find(t, output, `^--- PASS: TestSnippets `)
}
