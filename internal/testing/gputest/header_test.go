package gputest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A header is the parsed form of one of our headers that declare NVIDIA's types.
type header struct {
	declarations string // Without comments and preprocessor lines.
	scalars      []string
	constants    []string
	structs      []structure
	symbols      []symbol
}

type structure struct {
	name, body string
	fields     []string
}

type symbol struct{ name, parameters string }

var (
	commentPattern   = regexp.MustCompile(`//.*|(?s:/\*.*?\*/)`)
	guardPattern     = regexp.MustCompile(`(?m)^#(include .*|ifndef \w+_H|define \w+_H|endif)\s*$`)
	listPattern      = regexp.MustCompile(`(?m)^#define CUDA_SYMBOLS\(X\)(.*)$`)
	symbolPattern    = regexp.MustCompile(`X\((\w+),\s*([^()]*)\)`)
	structPattern    = regexp.MustCompile(`typedef struct\s*\{([^{}]*)\}\s*(\w+);`)
	fieldPattern     = regexp.MustCompile(`(\w+)\s*(?:\[\w+\])?\s*[,;]`)
	enumPattern      = regexp.MustCompile(`enum\s*\{([^{}]*)\};`)
	constantPattern  = regexp.MustCompile(`(?:^|,)\s*(\w+)`)
	scalarPattern    = regexp.MustCompile(`typedef [\w\s*]*?(\w+);`)
	versionPattern   = regexp.MustCompile(`_v\d+$`)
	cIdentifierOrTag = regexp.MustCompile(`struct \w+|\w+`)
)

// parseHeader fails on whatever it does not understand, so that no declaration
// can go unchecked.
func parseHeader(text string) (header, error) {
	text = commentPattern.ReplaceAllString(strings.ReplaceAll(text, "\\\n", " "), "")
	text = guardPattern.ReplaceAllString(text, "")
	h := header{declarations: listPattern.ReplaceAllString(text, "")}
	text = listPattern.ReplaceAllString(text, "$1")

	take := func(pattern *regexp.Regexp) [][]string {
		matches := pattern.FindAllStringSubmatch(text, -1)
		text = pattern.ReplaceAllString(text, "")
		return matches
	}
	for _, m := range take(symbolPattern) {
		h.symbols = append(h.symbols, symbol{name: m[1], parameters: m[2]})
	}
	for _, m := range take(structPattern) {
		h.structs = append(h.structs, structure{name: m[2], body: m[1], fields: names(fieldPattern, m[1])})
	}
	for _, m := range take(enumPattern) {
		h.constants = append(h.constants, names(constantPattern, m[1])...)
	}
	for _, m := range take(scalarPattern) {
		h.scalars = append(h.scalars, m[1])
	}
	if rest := strings.TrimSpace(text); rest != "" {
		return header{}, fmt.Errorf("cannot check %q", rest)
	}
	return h, nil
}

func names(pattern *regexp.Regexp, text string) []string {
	var found []string
	for _, m := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

// renamed returns the declarations with "our_" before each name that they
// declare, so that they can stand beside NVIDIA's.
func (h header) renamed() string {
	declared := map[string]bool{}
	for _, name := range slices.Concat(h.scalars, h.constants) {
		declared[name] = true
	}
	for _, s := range h.structs {
		declared[s.name] = true
	}
	return cIdentifierOrTag.ReplaceAllStringFunc(h.declarations, func(word string) string {
		if declared[word] {
			return "our_" + word
		}
		return word
	})
}

// assertions returns C code that compiles only if h agrees with NVIDIA's header. It compares signatures and fields
// using NVIDIA's definitions of the type names in them, and separately asserts that each of our type names means
// the same as NVIDIA's.
func (h header) assertions(nvidiaHeader string) string {
	var c strings.Builder
	fmt.Fprintf(&c, "#include <stddef.h>\n#include <stdint.h>\n#include <%s>\n%s\n", nvidiaHeader, h.renamed())
	c.WriteString(`
#define SAME(a, b) __builtin_types_compatible_p(a, b)
#define FIELD(type, field) __typeof__(((type *)0)->field)
#define QUOTE(name) #name
#define EXPANDED(name) QUOTE(name)
`)
	assert := func(complaint, format string, args ...any) {
		fmt.Fprintf(&c, "_Static_assert(%s, %q);\n", fmt.Sprintf(format, args...), complaint)
	}
	for _, name := range h.scalars {
		// We say int where NVIDIA has an enum, which gcc takes for unsigned.
		assert(name+" is another type", "SAME(our_%[1]s, %[1]s) || (SAME(our_%[1]s, int) && SAME(%[1]s, unsigned))", name)
	}
	for _, name := range h.constants {
		assert(name+" has another value", "(long long)our_%[1]s == (long long)%[1]s", name)
	}
	for _, s := range h.structs {
		assert(s.name+" has another size", "sizeof(our_%[1]s) == sizeof(%[1]s) && _Alignof(our_%[1]s) == _Alignof(%[1]s)", s.name)
		fmt.Fprintf(&c, "typedef struct {%s} mixed_%s;\n", s.body, s.name)
		for _, field := range s.fields {
			assert(s.name+"."+field+" has another offset", "offsetof(our_%[1]s, %[2]s) == offsetof(%[1]s, %[2]s)", s.name, field)
			assert(s.name+"."+field+" has another type", "SAME(FIELD(mixed_%[1]s, %[2]s), FIELD(%[1]s, %[2]s))", s.name, field)
		}
	}
	for _, s := range h.symbols {
		plain := versionPattern.ReplaceAllString(s.name, "")
		assert(s.name+" is not what "+plain+" maps to", "__builtin_strcmp(EXPANDED(%s), %q) == 0", plain, s.name)
		assert(s.name+" has another signature", "SAME(__typeof__(&%s), CUresult (*)(%s))", plain, s.parameters)
	}
	return c.String()
}
