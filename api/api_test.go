// Package api holds the listings of what a release promises. Its tests check the listings of the Go API and of the C
// header, and that importing Sluice publishes nothing about the process.
package api

import (
	"flag"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"

	// This import brings in every public package, so that a change to any of them invalidates a cached test result.
	_ "github.com/sluice/sluice/runtime/runtimetest"
)

var extend = flag.Bool("extend", false, "add what is new to the listing")

// goList returns the lines that the go command prints about this module.
func goList(t *testing.T, args ...string) []string {
	t.Helper()
	command := exec.CommandContext(t.Context(), testenv.Program(t, "go"), append([]string{"list"}, args...)...)
	command.Dir, command.Stderr = "..", os.Stderr
	return strings.Fields(string(testenv.Must(command.Output())))
}

// publicPackages returns every package that another module can import.
func publicPackages(t *testing.T) (packages []*types.Package) {
	paths := slices.DeleteFunc(goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./..."), isInternal)
	compiled := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-f", "{{.ImportPath}}={{.Export}}"}, paths...)...) {
		path, file, _ := strings.Cut(line, "=")
		compiled[path] = file
	}
	reader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for _, path := range paths {
		packages = append(packages, testenv.Must(reader.Import(path)))
	}
	return packages
}

func TestGoListing(t *testing.T) {
	lines, leaks := surface(publicPackages(t))
	if len(leaks) > 0 {
		t.Errorf("the API gives away these internal types: %v", leaks)
	}
	testenv.Listing(t, "go.txt", lines, *extend)
}

// onePackage is an importer of one package.
type onePackage struct{ *types.Package }

func (o onePackage) Import(string) (*types.Package, error) { return o.Package, nil }

func TestSurfaceListsExportsAndFindsInternalTypes(t *testing.T) {
	compile := func(path, source string, imported *types.Package) *types.Package {
		files := token.NewFileSet()
		file := testenv.Must(parser.ParseFile(files, "", source, 0))
		config := types.Config{Importer: onePackage{imported}}
		return testenv.Must(config.Check(path, files, []*ast.File{file}, nil))
	}
	lines, leaks := surface([]*types.Package{compile("m/p", `package p
		import "m/internal/w"

		type Mode int
		const Fast Mode = 1
		type Shared struct{ N, hidden int }
		func (Shared) Place(w.Token)
		func (*Shared) Grow(by int, f func(n int)) (size int)
		func New[T any](values ...T) map[string][]Shared { return nil }
		type Stray string
		const Lone Stray = "lone"`, compile("m/internal/w", "package w; type Token struct{}", nil))})
	const want = `p: const Fast Mode
p: const Lone Stray = "lone"
p: type Mode int
p: func New[T any](...T) map[string][]Shared
p: type Shared struct
p: field Shared.N int
p: method (*Shared) Grow(int, func(int)) int
p: method (Shared) Place(w.Token)
p: type Stray string`
	if got := strings.Join(lines, "\n"); got != want || !slices.Equal(leaks, []string{"w.Token"}) {
		t.Errorf("it leaks %v, and promises:\n%s", leaks, got)
	}
}
