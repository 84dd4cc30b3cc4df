package api

import (
	"fmt"
	"go/constant"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

func isInternal(importPath string) bool {
	return slices.Contains(strings.Split(importPath, "/"), "internal")
}

// A reach is the named types that some declarations lead to, by what they export.
type reach struct {
	packages []*types.Package
	named    map[*types.TypeName]bool
	// wiring is set if it goes through the methods that are wiring too.
	wiring bool
}

func newReach(packages []*types.Package) reach {
	return reach{packages: packages, named: map[*types.TypeName]bool{}}
}

func (r reach) add(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			r.add(argument)
		}
		name := t.Origin().Obj()
		known := r.named[name]
		if r.named[name] = true; known || !slices.Contains(r.packages, name.Pkg()) {
			return
		}
		r.add(t.Underlying())
		for _, method := range methodsOf(name, r.wiring) {
			r.add(method.Type())
		}
	case *types.Signature:
		for _, v := range slices.Concat(slices.Collect(t.Params().Variables()), slices.Collect(t.Results().Variables())) {
			r.add(v.Type())
		}
	case *types.Struct:
		for field := range t.Fields() {
			if field.Exported() {
				r.add(field.Type())
			}
		}
	case *types.Interface:
		for method := range t.Methods() {
			r.add(method.Type())
		}
	case *types.Map:
		r.add(t.Key())
		r.add(t.Elem())
	case interface{ Elem() types.Type }:
		r.add(t.Elem())
	}
}

func (r reach) internal() (names []string) {
	for name := range r.named {
		if name.Pkg() != nil && isInternal(name.Pkg().Path()) {
			names = append(names, name.Pkg().Name()+"."+name.Name())
		}
	}
	return names
}

// isWiring reports whether an object is a function that takes an internal type.
func isWiring(o types.Object) bool {
	f, isFunc := o.(*types.Func)
	if !isFunc {
		return false
	}
	taken := newReach(nil)
	for parameter := range f.Signature().Params().Variables() {
		taken.add(parameter.Type())
	}
	return len(taken.internal()) > 0
}

// methodsOf has the promoted ones too.
func methodsOf(name *types.TypeName, wiring bool) (methods []types.Object) {
	for selection := range types.NewMethodSet(types.NewPointer(name.Type())).Methods() {
		if method := selection.Obj(); method.Exported() && (wiring || !isWiring(method)) {
			methods = append(methods, method)
		}
	}
	return methods
}

// surface returns a line for all that packages export but wiring: the functions that take
// an internal type, and the types, with their constants, that only those lead to. It also
// returns the internal types that the rest gives away.
func surface(packages []*types.Package) (lines, leaks []string) {
	var exported []types.Object
	wired, promised := newReach(packages), newReach(packages)
	wired.wiring = true
	for _, p := range packages {
		for _, name := range p.Scope().Names() {
			if o := p.Scope().Lookup(name); o.Exported() && isWiring(o) {
				wired.add(o.Type())
			} else if o.Exported() {
				exported = append(exported, o)
			}
		}
	}
	onlyWired := func(o types.Object) bool {
		_, isVar := o.(*types.Var)
		named, isNamed := o.Type().(*types.Named)
		return !isVar && isNamed && wired.named[named.Obj()] && !promised.named[named.Obj()]
	}
	for _, o := range exported {
		if !onlyWired(o) {
			promised.add(o.Type())
		}
	}
	for _, o := range slices.DeleteFunc(exported, onlyWired) {
		for _, line := range describe(o) {
			lines = append(lines, o.Pkg().Name()+": "+line)
		}
	}
	return lines, promised.internal()
}

func describe(o types.Object) []string {
	switch o := o.(type) {
	case *types.Func:
		return []string{"func " + o.Name() + spell(o, o.Type())}
	case *types.Const:
		line := "const " + o.Name() + " " + spell(o, o.Type())
		// The number behind a named constant is no promise.
		if _, isNamed := o.Type().(*types.Named); !isNamed || o.Val().Kind() == constant.String {
			line += " = " + o.Val().ExactString()
		}
		return []string{line}
	case *types.TypeName:
		return describeType(o)
	}
	return []string{"var " + o.Name() + " " + spell(o, o.Type())}
}

func describeType(name *types.TypeName) (lines []string) {
	head := "type " + spell(name, name.Type())
	if fields, isStruct := name.Type().Underlying().(*types.Struct); isStruct {
		lines = append(lines, head+" struct")
		for field := range fields.Fields() {
			if field.Exported() {
				lines = append(lines, fmt.Sprintf("field %s.%s %s", name.Name(), field.Name(), spell(name, field.Type())))
			}
		}
	} else {
		lines = append(lines, head+" "+spell(name, name.Type().Underlying()))
	}
	for _, method := range methodsOf(name, false) {
		receiver := name.Name()
		if types.NewMethodSet(name.Type()).Lookup(nil, method.Name()) == nil {
			receiver = "*" + receiver
		}
		lines = append(lines, fmt.Sprintf("method (%s) %s%s", receiver, method.Name(), spell(name, method.Type())))
	}
	return lines
}

// The names in a signature are no promise, nor the brackets that a named result needs.
var (
	parameterName = regexp.MustCompile(`(\(|, )[a-z_]\w* `)
	soleResult    = regexp.MustCompile(`\) \(([^,()]+)\)`)
)

// spell writes a type as the package of an object would.
func spell(in types.Object, t types.Type) string {
	text := types.TypeString(t, func(p *types.Package) string {
		if p == in.Pkg() {
			return ""
		}
		return p.Name()
	})
	if _, isFunc := t.(*types.Signature); isFunc {
		text = strings.TrimPrefix(text, "func")
	}
	return soleResult.ReplaceAllString(parameterName.ReplaceAllString(text, "$1"), ") $1")
}
