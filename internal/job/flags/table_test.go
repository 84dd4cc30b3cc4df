package flags

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestReferenceNamesEveryFlag(t *testing.T) {
	data, err := os.ReadFile("../../../docs/flags.md")
	testenv.Check(t, err)
	// A table cell has to escape the bar in 0|1.
	reference := strings.ReplaceAll(string(data), `\|`, "|")
	var wanted []string
	for _, f := range table {
		wanted = append(wanted, "| `"+f.name+" "+f.arg+"` | `"+f.option+"` |")
	}
	for _, word := range append(categories[:], levelNames...) {
		wanted = append(wanted, "`"+word+"`")
	}
	for _, entry := range wanted {
		if !strings.Contains(reference, entry) {
			t.Errorf("docs/flags.md lacks %s", entry)
		}
	}
}

func TestUsageNamesEveryFlag(t *testing.T) {
	for _, f := range table {
		if !strings.Contains(Usage(), "  "+f.name+" "+f.arg+" ") {
			t.Errorf("Usage lacks %s", f.name)
		}
	}
}

func TestUsageStatesTheRealDefaults(t *testing.T) {
	for _, f := range table {
		// Some defaults are described and cannot be typed, and two are spellings of a zero value.
		if strings.Contains(f.byDefault, " ") || f.byDefault == "none" || f.name == "-level" || f.name == "-logfile" {
			continue
		}
		got := input{args: f.name + " " + f.byDefault}.mustParse(t)
		if !reflect.DeepEqual(got.Settings, Defaults()) {
			t.Errorf("%s %s is not the default", f.name, f.byDefault)
		}
	}
}

func TestEveryRealmFlagIsConsumed(t *testing.T) {
	values := map[valueKind]string{numberValue: "2", optionalNumber: "2", textValue: "text"}
	for name, kind := range realmFlags {
		if lookup(name) != nil {
			t.Errorf("%s is both Sluice's and ignored", name)
		}
		got := input{args: name + " " + values[kind] + " mine"}.mustParse(t)
		if len(got.Rest) != 1 || !strings.HasSuffix(got.Notice, " "+name) {
			t.Errorf("%s: left %q with the notice %q", name, got.Rest, got.Notice)
		}
	}
}
