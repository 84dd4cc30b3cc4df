package main

import (
	"cmp"
	"flag"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/analyze"
	"github.com/sluice/sluice/internal/cli/bench"
	"github.com/sluice/sluice/internal/cli/demo"
	"github.com/sluice/sluice/internal/cli/doctor"
	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

var extend = flag.Bool("extend", false, "add what is new to the listings")

func TestFlagListing(t *testing.T) {
	var lines []string
	add := func(owner, help string) {
		lines = append(lines, owner)
		for _, match := range regexp.MustCompile(`(?m)^  (-\S+)`).FindAllStringSubmatch(help, -1) {
			lines = append(lines, owner+" "+match[1])
		}
	}
	add("runtime", flags.Usage())
	commands := commandNames()
	for name := range benchmarks {
		commands = append(commands, "bench "+name)
	}
	for _, name := range commands {
		own, _, _ := strings.Cut(sluice(t, "help "+name).succeeds(), "\nRuntime flags:\n")
		add("sluice "+name, own)
	}
	testenv.Listing(t, "../../api/flags.txt", lines, *extend)
}

func TestJSONListing(t *testing.T) {
	var lines []string
	for owner, printed := range map[string]reflect.Type{
		"-wd:report": verdictType, "journal": reflect.TypeFor[journal.RankRecord](),
		"analyze": reflect.TypeFor[analysisJSON](), "demo": reflect.TypeFor[demo.Result](), "doctor": reflect.TypeFor[doctor.Report](),
		"history": reflect.TypeFor[history.Listing](),
		"report":  reflect.TypeFor[report.Summary](), "status": reflect.TypeFor[statusJSON](), "version": reflect.TypeFor[build](),
		"bench": reflect.TypeFor[bench.Rate](), "bench face": reflect.TypeFor[bench.FaceResult](),
		"bench fanout": reflect.TypeFor[bench.FanoutResult](), "bench pipeline": reflect.TypeFor[bench.PipelineResult](),
	} {
		lines = append(lines, fieldKeys(owner+" ", printed)...)
	}
	testenv.Listing(t, "../../api/json.txt", lines, *extend)
}

// analysisJSON is what a report's WriteJSON writes.
type analysisJSON struct {
	analyze.Report
	Stuck   []analyze.Copy `json:"stuck"`
	Waiting []analyze.Copy `json:"waiting"`
}

// verdictType is listed in full once. Wherever else it appears, the listing refers to it by name.
var verdictType = reflect.TypeFor[watchdog.Report]()

// jsonKeys returns the path and the type of a value, and of all within it.
func jsonKeys(path string, t reflect.Type) []string {
	switch kind := t.Kind(); {
	case t == verdictType:
		return []string{path + " as -wd:report"}
	case t == reflect.TypeFor[time.Time](), kind == reflect.String:
		return []string{path + " string"}
	case kind == reflect.Pointer:
		return jsonKeys(path, t.Elem())
	case kind == reflect.Slice:
		return jsonKeys(path+"[]", t.Elem())
	case kind == reflect.Map:
		return jsonKeys(path+".*", t.Elem())
	case kind == reflect.Struct:
		return fieldKeys(path, t)
	case kind == reflect.Bool:
		return []string{path + " boolean"}
	case reflect.Zero(t).CanFloat():
		return []string{path + " number"}
	case reflect.Zero(t).CanInt(), reflect.Zero(t).CanUint():
		return []string{path + " integer"}
	}
	panic("no JSON type is known for " + t.String())
}

func fieldKeys(path string, t reflect.Type) (lines []string) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && name == "":
			lines = slices.Concat(lines, jsonKeys(path, field.Type))
		case field.IsExported() && name != "-":
			lines = slices.Concat(lines, jsonKeys(path+"."+cmp.Or(name, field.Name), field.Type))
		}
	}
	return lines
}
