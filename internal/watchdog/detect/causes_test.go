package detect

import (
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/sluice/sluice/watchdog"
)

func TestCausesAreThoseThatAreDeclared(t *testing.T) {
	source, err := os.ReadFile("../../../watchdog/report.go")
	if err != nil {
		t.Fatal(err)
	}
	var declared []watchdog.Cause
	for _, match := range regexp.MustCompile(`\w+ +Cause = "(.*)"`).FindAllSubmatch(source, -1) {
		declared = append(declared, watchdog.Cause(match[1]))
	}
	if !slices.Equal(Causes, declared) {
		t.Errorf("Causes has %v, and package watchdog %v", Causes, declared)
	}
}
