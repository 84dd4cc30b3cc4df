package layering

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

const module = "github.com/sluice/sluice"

// layers runs from the top down. A package may import its own layer and those
// below. The names are patterns for [path.Match].
var layers = [][]string{
	{"bench/*", "cmd/*", "examples/*", "runtime/internal/gpusuite"},
	{"internal/cli/bench", "internal/cli/demo", "internal/cli/doctor", "internal/testing/exampletest", "internal/cli/history"},
	{"runtime/runtimetest", "runtime/prometheus"},
	{"runtime"},
	{"internal/task", "internal/collective", "internal/job/flags", "internal/job/rendezvous", "internal/cli/launch", "internal/watchdog/monitor"},
	{"internal/observe/recorder", "internal/cli/report", "internal/observe/status"},
	{"internal/observe/journal"},
	{"internal/observe/journalfile"},
	{"internal/observe/account"},
	{"internal/cli/analyze"},
	{"internal/observe/telemetry"},
	{"dma"},
	{"internal/core/ops", "internal/net/link", "internal/dma/mem"},
	{"netbuf"},
	{"gpu"},
	{"internal/net/auth", "internal/net/transport/*"},
	{"internal/net/auth"},
	{"internal/net/transport", "internal/base/memfd"},
	{"internal/job/topology", "internal/job/rendezvous/pmi", "internal/job/rendezvous/pmix"},
	{
		"internal/base/arith", "internal/base/cgroup", "internal/task/codec", "internal/core/event", "internal/base/fault", "internal/base/fifo", "internal/dma/layout", "internal/core/ledger",
		"internal/base/format", "internal/observe/logging", "internal/base/cpu", "internal/base/cpu", "internal/base/proc", "internal/watchdog/stacks", "internal/net/wire", "internal/base/wiring",
		"runtime/internal/clustertest", "runtime/internal/faultsuite", "internal/testing/gputest", "internal/testing/layering", "internal/testing/oteltest", "internal/testing/testenv",
	},
	{"internal/watchdog/detect"},
	{"watchdog"},
}

// soleImporters has the dependencies that a few packages keep to themselves, by the start of their paths.
var soleImporters = map[string][]string{
	"go.opentelemetry.io/otel/sdk":       {"internal/observe/telemetry", "runtime/prometheus"},
	"go.opentelemetry.io/otel/exporters": {"internal/observe/telemetry", "runtime/prometheus"},
	"github.com/dgraph-io/badger":        {"internal/cli/history"},
	"github.com/NVIDIA/go-nvml":          {"gpu"},
}

// depth returns the index of a package's layer, or -1.
func depth(pkg string) int {
	return slices.IndexFunc(layers, func(patterns []string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			matched, _ := path.Match(pattern, pkg)
			return matched
		})
	})
}

// judge says what is wrong with an import of a known package, if anything.
func judge(pkg, imported string) string {
	root, _, _ := strings.Cut(imported, "/")
	if (pkg == "watchdog" || pkg == "internal/watchdog/detect" && imported != module+"/watchdog") && (strings.Contains(root, ".") || root == "C") {
		return fmt.Sprintf("imports %s, but the watchdog's logic may use only the standard library", imported)
	}
	for prefix, owners := range soleImporters {
		if strings.HasPrefix(imported, prefix) && !slices.Contains(owners, pkg) {
			return fmt.Sprintf("imports %s, but only %s may", imported, strings.Join(owners, " and "))
		}
	}
	// An unknown package is reported at its own files.
	if target, ours := strings.CutPrefix(imported, module+"/"); ours && depth(target) >= 0 && depth(target) < depth(pkg) {
		return fmt.Sprintf("imports %s, which lies above it", target)
	}
	return ""
}

// walk reads the files of a tree that the go command does not ignore.
func walk(t *testing.T, tree fs.FS, visit func(name string, source []byte) error) {
	t.Helper()
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if base := entry.Name(); entry.IsDir() && name != "." && (base == "testdata" || base[0] == '.' || base[0] == '_') {
			return fs.SkipDir
		}
		if !entry.Type().IsRegular() {
			return nil
		}
		source, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		return visit(name, source)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func isProduct(name string) bool {
	return strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go")
}

// violations checks every file but the tests. It parses them itself because the
// go command would leave out those for other build tags.
func violations(t *testing.T, tree fs.FS) (found []string, files int) {
	t.Helper()
	walk(t, tree, func(name string, source []byte) error {
		if !isProduct(name) {
			return nil
		}
		files++
		pkg := path.Dir(name)
		if depth(pkg) < 0 {
			found = append(found, fmt.Sprintf("%s: package %s has no layer; give it one in internal/testing/layering", name, pkg))
			return nil
		}
		imports, err := importsOf(name, source)
		for _, imported := range imports {
			if problem := judge(pkg, imported); problem != "" {
				found = append(found, name+": "+problem)
			}
		}
		return err
	})
	return found, files
}

func importsOf(name string, source []byte) ([]string, error) {
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
	if err != nil {
		return nil, err
	}
	imports := make([]string, len(file.Imports))
	for i, spec := range file.Imports {
		if imports[i], err = strconv.Unquote(spec.Path.Value); err != nil {
			return nil, err
		}
	}
	return imports, nil
}

func TestImportsPointDown(t *testing.T) {
	tree := os.DirFS("../../..")
	// Under another name, every import would pass as foreign.
	if mod, err := fs.ReadFile(tree, "go.mod"); err != nil || !strings.Contains(string(mod), "module "+module+"\n") {
		t.Fatalf("this is not the root of %s: %v", module, err)
	}
	found, files := violations(t, tree)
	if files == 0 {
		t.Error("found no file to check")
	}
	for _, violation := range found {
		t.Error(violation)
	}
}

func TestViolationsAreFound(t *testing.T) {
	for _, c := range []struct {
		file, imported string
		want           string // empty if the import is allowed
	}{
		{"dma/a.go", module + "/netbuf", ""},
		{"dma/a.go", "golang.org/x/sys/unix", ""},
		{"internal/core/ops/a.go", module + "/internal/net/link", ""},
		{"netbuf/a_test.go", module + "/runtime", ""},
		{"netbuf/testdata/a.go", module + "/runtime", ""},
		{"watchdog/a.go", "encoding/json", ""},
		{"netbuf/a.go", module + "/dma", "imports dma, which lies above it"},
		{"gpu/a_arm64.go", module + "/netbuf", "above it"},
		{"internal/net/transport/tcp/a.go", module + "/gpu", "above it"},
		{"dma/a.go", "go.opentelemetry.io/otel/sdk/trace", "only internal/observe/telemetry"},
		{"internal/cli/report/a.go", "github.com/dgraph-io/badger/v4", "only internal/cli/history"},
		{"dma/a.go", "github.com/NVIDIA/go-nvml/pkg/nvml", "only gpu"},
		{"internal/novel/a.go", "fmt", "internal/novel has no layer"},
		{"watchdog/a.go", "golang.org/x/sys/unix", "only the standard library"},
		{"watchdog/a.go", module + "/internal/net/wire", "only the standard library"},
		{"internal/watchdog/detect/a.go", "golang.org/x/sys/unix", "only the standard library"},
		{"watchdog/a.go", "C", "only the standard library"},
	} {
		found, _ := violations(t, fstest.MapFS{c.file: {Data: fmt.Appendf(nil, "package p\nimport %q\n", c.imported)}})
		if got := strings.Join(found, "\n"); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s importing %s: got %q, want %q", c.file, c.imported, got, c.want)
		}
	}
}
