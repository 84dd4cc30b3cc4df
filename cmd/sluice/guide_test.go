package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// snippetHead makes a file of the guide's declarations that stand outside one.
const snippetHead = `package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)
`

// guideBlocks returns the guide's fenced blocks in a language.
func guideBlocks(t *testing.T, language string) (blocks []string) {
	t.Helper()
	guide, err := os.ReadFile("../../docs/guide.md")
	check(t, err)
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllSubmatch(guide, -1) {
		blocks = append(blocks, string(match[1]))
	}
	if len(blocks) == 0 {
		t.Fatalf("the guide has no %s block", language)
	}
	return blocks
}

// stripped halves the time of a link.
const stripped = "-ldflags=-s -w"

// goTool runs in this module, which supplies the imports of files that are named to it.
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
	dir := t.TempDir()
	program, test, snippets := filepath.Join(dir, "main.go"), filepath.Join(dir, "main_test.go"), filepath.Join(dir, "snippets.go")
	sources := map[string]string{snippets: snippetHead}
	for _, block := range guideBlocks(t, "go") {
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
		check(t, os.WriteFile(path, []byte(source), 0o600))
	}

	hello, want := filepath.Join(dir, "hello"), guideBlocks(t, "text")[0]
	goTool(t, "build", stripped, "-o", hello, program)
	for _, line := range []string{"run -n 2 --", "run -n 2 -nodes 2 --"} {
		if got := sluice(t, line, hello).succeeds(); got != want {
			t.Errorf("sluice %s ./hello printed %q, and the guide says %q", line, got, want)
		}
	}
	find(t, goTool(t, "test", "-v", "-vet=off", program, snippets, test), `^--- PASS: TestWork `)
}
