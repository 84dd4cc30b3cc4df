package layering

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fenced  = regexp.MustCompile("(?ms)^```.*?^```")
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	linked  = regexp.MustCompile(`\]\(([\w./-]*)(?:#([^)]*))?\)`)
	// A path starts with one of the top folders, and a name with its package.
	quotedPath = regexp.MustCompile("`((?:\\.ci|api|bench|cmd|dma|docs|examples|gpu|internal|netbuf|runtime|scripts|watchdog)/[\\w./-]+)`")
	quotedName = regexp.MustCompile("`([a-z]+)\\.([A-Z]\\w*)(?:\\.(\\w+))?[`(\\[]")
	unslugged  = regexp.MustCompile(`[^\w -]`)
)

// A manual is the pages of a tree, and what its packages declare.
type manual struct {
	tree  fs.FS
	pages map[string]string
	// declared has "package", and "package.name" for every type, function, method, field and value.
	declared map[string]bool
}

func readManual(t *testing.T, tree fs.FS) *manual {
	t.Helper()
	m := &manual{tree: tree, pages: map[string]string{}, declared: map[string]bool{}}
	walk(t, tree, func(name string, source []byte) error {
		if strings.HasSuffix(name, ".md") {
			m.pages[name] = fenced.ReplaceAllString(string(source), "")
		}
		if !isProduct(name) {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		if err == nil {
			m.declare(file)
		}
		return err
	})
	return m
}

func (m *manual) declare(file *ast.File) {
	m.declared[file.Name.Name] = true
	ast.Inspect(file, func(node ast.Node) bool {
		var names []*ast.Ident
		switch node := node.(type) {
		case *ast.FuncDecl:
			m.declared[file.Name.Name+"."+node.Name.Name] = true
			return false
		case *ast.TypeSpec:
			names = []*ast.Ident{node.Name}
		case *ast.ValueSpec:
			names = node.Names
		case *ast.Field:
			names = node.Names
		}
		for _, name := range names {
			m.declared[file.Name.Name+"."+name.Name] = true
		}
		return true
	})
}

func (m *manual) hasHeading(page, anchor string) bool {
	for _, h := range heading.FindAllStringSubmatch(m.pages[page], -1) {
		if strings.ReplaceAll(unslugged.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

// dangling returns the links, paths and names that lead nowhere.
func (m *manual) dangling() (found []string) {
	exists := func(name string) bool {
		_, err := fs.Stat(m.tree, path.Clean(name))
		return err == nil
	}
	for page, text := range m.pages {
		judge := func(match []string, sound bool) {
			if !sound {
				found = append(found, fmt.Sprintf("%s: %s leads nowhere", page, match[0]))
			}
		}
		for _, link := range linked.FindAllStringSubmatch(text, -1) {
			target := page
			if link[1] != "" {
				target = path.Join(path.Dir(page), link[1])
			}
			judge(link, exists(target) && (link[2] == "" || m.hasHeading(target, link[2])))
		}
		for _, quoted := range quotedPath.FindAllStringSubmatch(text, -1) {
			judge(quoted, exists(quoted[1]))
		}
		for _, name := range quotedName.FindAllStringSubmatch(text, -1) {
			pkg := name[1]
			judge(name, !m.declared[pkg] || m.declared[pkg+"."+name[2]] && (name[3] == "" || m.declared[pkg+"."+name[3]]))
		}
	}
	return found
}

func TestDocsNameWhatExists(t *testing.T) {
	m := readManual(t, os.DirFS("../../.."))
	if m.pages["docs/architecture.md"] == "" || !m.declared["runtime.Init"] {
		t.Fatal("found no manual, or no code")
	}
	for _, problem := range m.dangling() {
		t.Error(problem)
	}
}

func TestDanglingReferencesAreFound(t *testing.T) {
	for text, want := range map[string]int{
		"[a](b.md#the--wdreport-flag) [b](#top) [c](../dma) [d](https://example.com/#x)": 0,
		"`dma/a.go` `dma.Engine.Copy` `dma.Copy(x)` `errors.Is`":                         0,
		"```\n[a](gone.md)\n```":                                 0,
		"[a](gone.md) [b](b.md#top) [c](#gone)":                  3,
		"`dma/gone.go` `dma.Gone` `dma.Engine.Gone` `dma.Local`": 4,
	} {
		found := readManual(t, fstest.MapFS{
			"docs/a.md": {Data: []byte("# Top\n" + text)},
			"docs/b.md": {Data: []byte("## The `-wd:report` flag\n")},
			"dma/a.go":  {Data: []byte("package dma\ntype Engine struct{}\nfunc (Engine) Copy() { var Local int }")},
		}).dangling()
		if len(found) != want {
			t.Errorf("%q: found %q, want %d", text, found, want)
		}
	}
}
