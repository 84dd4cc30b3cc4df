// Package layering checks the order of the module's imports, and that the docs name no code that is gone.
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

// parts runs from the top down. A folder may import itself and the folders after it.
var parts = []string{
	"cmd", "examples", "bench",
	"internal/cli", "internal/binding",
	"runtime",
	"internal/untyped",
	"internal/observe",
	"internal/watchdog",
	"internal/collective",
	"internal/task",
	"internal/dma",
	"internal/core",
	"internal/job",
	"internal/net",
	"internal/gpu",
	"dma", "gpu", "netbuf",
	"internal/base",
	"watchdog",
}

// testSupport may import any part. Only tests and other such folders may import it.
var testSupport = []string{"internal/testing", "runtime/internal"}

// allowedImporters has the dependencies that a few folders keep to themselves, by the start of their paths.
var allowedImporters = map[string][]string{
	"go.opentelemetry.io/otel/sdk":       {"internal/observe/telemetry", "runtime/prometheus"},
	"go.opentelemetry.io/otel/exporters": {"internal/observe/telemetry", "runtime/prometheus"},
	"github.com/dgraph-io/badger":        {"internal/cli/history"},
	"github.com/NVIDIA/go-nvml":          {"internal/gpu"},
}

// plainPackages use no cgo and no other module, and of this module only each other. They are the
// types that applications hold, what those are made of, and the watchdog's logic.
var plainPackages = []string{
	"dma", "gpu", "netbuf", "watchdog", "internal/watchdog/detect",
	"internal/base/arith", "internal/base/cpu", "internal/base/fault", "internal/base/fifo", "internal/base/format",
	"internal/base/region", "internal/base/snapshot",
}

// folderOf returns the index of the folder that holds a package, or -1.
func folderOf(pkg string, folders []string) int {
	return slices.IndexFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

func supportsTests(pkg string) bool { return folderOf(pkg, testSupport) >= 0 }

// checkImport says what is wrong with an import, if anything.
func checkImport(pkg, imported string) string {
	for prefix, owners := range allowedImporters {
		if strings.HasPrefix(imported, prefix) && folderOf(pkg, owners) < 0 {
			return fmt.Sprintf("imports %s, but only %s may", imported, strings.Join(owners, " and "))
		}
	}
	target, ours := strings.CutPrefix(imported, module+"/")
	domain, _, _ := strings.Cut(imported, "/")
	// The standard library has the same package of processor features, but does not export it.
	standard := !strings.Contains(domain, ".") && imported != "C" || imported == "golang.org/x/sys/cpu"
	switch {
	case slices.Contains(plainPackages, pkg) && !standard && (!ours || !slices.Contains(plainPackages, target)):
		return fmt.Sprintf("imports %s, but may use only the standard library and other plain packages", imported)
	case !ours || supportsTests(pkg):
	case supportsTests(target):
		return fmt.Sprintf("imports %s, which is only for tests", target)
	case folderOf(pkg, []string{"internal/net"}) == 0 && folderOf(target, []string{"internal/gpu", "gpu"}) >= 0:
		return fmt.Sprintf("imports %s, but the network knows nothing of GPUs", target)
	// A package of no part is reported at its own files.
	case folderOf(target, parts) >= 0 && folderOf(target, parts) < folderOf(pkg, parts):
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
		if folderOf(pkg, parts) < 0 && !supportsTests(pkg) {
			found = append(found, fmt.Sprintf("%s: package %s belongs to no part; see internal/testing/layering", name, pkg))
			return nil
		}
		imports, err := importsOf(name, source)
		for _, imported := range imports {
			if problem := checkImport(pkg, imported); problem != "" {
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
		imports[i], err = strconv.Unquote(spec.Path.Value)
		if err != nil {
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
		{"internal/dma/engine/a.go", module + "/netbuf", ""},
		{"internal/dma/engine/a.go", "golang.org/x/sys/unix", ""},
		{"internal/core/ops/a.go", module + "/internal/core/event", ""},
		{"netbuf/a_test.go", module + "/runtime", ""},
		{"netbuf/testdata/a.go", module + "/runtime", ""},
		{"watchdog/a.go", "encoding/json", ""},
		{"internal/testing/exampletest/a.go", module + "/internal/cli/launch", ""},
		{"netbuf/a.go", module + "/dma", "imports dma, which lies above it"},
		{"internal/gpu/device/a_arm64.go", module + "/internal/net/wire", "above it"},
		{"internal/net/link/a.go", module + "/internal/core/ledger", "above it"},
		{"internal/net/link/a.go", module + "/internal/gpu/device", "knows nothing of GPUs"},
		{"internal/net/link/a.go", module + "/gpu", "knows nothing of GPUs"},
		{"internal/task/a.go", module + "/internal/testing/testenv", "only for tests"},
		{"internal/dma/engine/a.go", "go.opentelemetry.io/otel/sdk/trace", "only internal/observe/telemetry"},
		{"internal/cli/report/a.go", "github.com/dgraph-io/badger/v4", "only internal/cli/history"},
		{"gpu/a.go", "github.com/NVIDIA/go-nvml/pkg/nvml", "only internal/gpu"},
		{"internal/novel/a.go", "fmt", "internal/novel belongs to no part"},
		{"watchdog/a.go", "golang.org/x/sys/unix", "only the standard library"},
		{"dma/a.go", module + "/internal/base/memfd", "only the standard library"},
		{"internal/watchdog/detect/a.go", "golang.org/x/sys/unix", "only the standard library"},
		{"gpu/a.go", "C", "only the standard library"},
	} {
		found, _ := violations(t, fstest.MapFS{c.file: {Data: fmt.Appendf(nil, "package p\nimport %q\n", c.imported)}})
		if got := strings.Join(found, "\n"); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s importing %s: got %q, want %q", c.file, c.imported, got, c.want)
		}
	}
}
