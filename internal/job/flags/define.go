package flags

import (
	stdflag "flag"
	"fmt"
)

// Define adds Sluice's flags to a set of the standard library. The function that it
// returns gives those that the set has parsed, as arguments for Parse.
func Define(set *stdflag.FlagSet) func() []string {
	var given []string
	for _, f := range table {
		set.Func(f.name[1:], fmt.Sprintf("`%s`: %s (default: %s)", f.arg, f.help, f.byDefault), func(text string) error {
			given = append(given, f.name+"="+text)
			return nil
		})
	}
	return func() []string { return given }
}
