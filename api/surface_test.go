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

// A reach collects the named types that a program can reach through the exports of some packages.
type reach struct {
	packages []*types.Package
	named    map[*types.TypeName]bool
}

func (r reach) add(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			r.add(argument)
		}
		name := t.Origin().Obj()
		known := r.named[name]
		r.named[name] = true
		if known || !slices.Contains(r.packages, name.Pkg()) {
			return
		}
		r.add(t.Underlying())
		for _, method := range methodsOf(name) {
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

// methodsOf returns a type's exported methods, including promoted ones.
func methodsOf(name *types.TypeName) (methods []types.Object) {
	for selection := range types.NewMethodSet(types.NewPointer(name.Type())).Methods() {
		if method := selection.Obj(); method.Exported() {
			methods = append(methods, method)
		}
	}
	return methods
}

// surface returns a line for everything that packages export, and the internal types that those exports mention.
func surface(packages []*types.Package) (lines, leaks []string) {
	reached := reach{packages: packages, named: map[*types.TypeName]bool{}}
	for _, p := range packages {
		for _, name := range p.Scope().Names() {
			o := p.Scope().Lookup(name)
			if !o.Exported() {
				continue
			}
			reached.add(o.Type())
			for _, line := range describe(o) {
				lines = append(lines, p.Name()+": "+line)
			}
		}
	}
	return lines, reached.internal()
}

func describe(o types.Object) []string {
	switch o := o.(type) {
	case *types.Func:
		return []string{"func " + o.Name() + spell(o, o.Type())}
	case *types.Const:
		line := "const " + o.Name() + " " + spell(o, o.Type())
		// A release does not promise the value of a constant that has a named numeric type.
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
	for _, method := range methodsOf(name) {
		receiver := name.Name()
		if types.NewMethodSet(name.Type()).Lookup(nil, method.Name()) == nil {
			receiver = "*" + receiver
		}
		lines = append(lines, fmt.Sprintf("method (%s) %s%s", receiver, method.Name(), spell(name, method.Type())))
	}
	return lines
}

// The listing leaves out the names in a signature, and the brackets around a single named result, since neither is
// promised.
var (
	parameterName = regexp.MustCompile(`(\(|, )[a-z_]\w* `)
	singleResult  = regexp.MustCompile(`\) \(([^,()]+)\)`)
)

// spell formats a type as it would be written in the package of the given object.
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
	return singleResult.ReplaceAllString(parameterName.ReplaceAllString(text, "$1"), ") $1")
}
