package stacks

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/watchdog"
)

// declaredIn returns the functions of one of Sluice's packages, named as a stack dump names them.
func declaredIn(t *testing.T, pkg string) (names []string) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join("../../..", strings.TrimPrefix(pkg, module), "*.go"))
	for _, name := range files {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			switch f, ok := declaration.(*ast.FuncDecl); {
			case !ok:
			case f.Recv != nil:
				names = append(names, fmt.Sprintf("%s.(%s).%s", pkg, types.ExprString(f.Recv.List[0].Type), f.Name))
			case f.Type.TypeParams != nil:
				names = append(names, fmt.Sprintf("%s.%s[...]", pkg, f.Name))
			default:
				names = append(names, fmt.Sprintf("%s.%s", pkg, f.Name))
			}
		}
	}
	return names
}

func TestMatchedNamesExist(t *testing.T) {
	// Package watchdog leaves this function out of the stacks that it prints.
	const wrapsTask = module + "runtime.Register[...]"
	for _, function := range []string{runsTask, blocksInWait, runsTestRanks, wrapsTask} {
		pkg, _, _ := strings.Cut(strings.TrimPrefix(function, module), ".")
		if !slices.Contains(declaredIn(t, module+pkg), function) {
			t.Errorf("stacks are matched against %s, which no longer exists", function)
		}
	}
	for _, prefix := range slices.Concat(lockPackages, applicationPackages, []string{telemetryPackage}) {
		if len(declaredIn(t, strings.TrimSuffix(prefix, "."))) == 0 {
			t.Errorf("stacks are matched against %s, which is no longer a package", prefix)
		}
	}
}

func TestExactlyOneFunctionCountsAsClose(t *testing.T) {
	matched := slices.DeleteFunc(declaredIn(t, module+"runtime"), func(function string) bool {
		stack := watchdog.Stack{Frames: []watchdog.Frame{{Function: function}}}
		return !stack.InClose()
	})
	if len(matched) != 1 {
		t.Errorf("Stack.InClose matches %q in package runtime", matched)
	}
}
