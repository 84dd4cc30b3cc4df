package flags

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// This file handles the flags that neither table.go nor realm.go lists. Realm gains flags with every release, so a flag
// with one of its prefixes is accepted unless it is clearly a mistake.

const watchdogPrefix = "-wd:"

var (
	// sharedPrefixes are used by both Sluice and Realm.
	sharedPrefixes = []string{"-gex:", "-ll:"}
	// moduleFlag matches the flags of Legion (-lg:), its mappers (-dm:) and Realm's modules.
	moduleFlag = regexp.MustCompile(`^-(\w+:\w|cat$)`)
	// realmFamily matches Realm's flags for the kinds of processor and memory, which differ by only one letter.
	realmFamily = regexp.MustCompile(`^-ll:(ib_)?[a-z]([cg]?pu|c?size)$`)
	// number matches a count, a size or a list of them, but not a file name such as 2024.dat.
	number = regexp.MustCompile(`(?i)^[-+]?[0-9.][0-9.,]*([kmgt]i?)?b?$`)
)

// takeUnknownFlag is takeFlag for a name that neither table lists.
func (p *parser) takeUnknownFlag(name string, next []string, from source) (used int, err error) {
	shared := slices.ContainsFunc(sharedPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	switch {
	case strings.HasPrefix(name, watchdogPrefix) || shared && isMisspelt(name):
		return 0, unknownFlag(name)
	case !shared && (p.hasOperands || !moduleFlag.MatchString(name)):
		return 0, nil
	}
	what, used := printable(name)+" (unknown)", 1
	switch {
	case len(next) == 0:
	case number.MatchString(next[0]) || from == fromEnv || !p.hasOperands:
		used = 2
	default:
		what = fmt.Sprintf("%s (unknown; %s is left for the application, so join the two with = if it is the flag's value)",
			printable(name), printable(next[0]))
	}
	p.ignore(what)
	return used, nil
}

func unknownFlag(name string) error {
	if near := nearestFlag(name); near != "" {
		return fmt.Errorf("unknown flag %s%s", printable(name), didYouMean(near))
	}
	prefix, _, _ := strings.Cut(name, ":")
	var siblings []string
	for _, f := range table {
		if strings.HasPrefix(f.name, prefix+":") {
			siblings = append(siblings, f.name)
		}
	}
	return fmt.Errorf("unknown flag %s; remove it, or use one of %s", printable(name), strings.Join(siblings, ", "))
}

// isMisspelt reports whether name is one of Sluice's flags that has a typing mistake, has the wrong prefix, is
// truncated or is joined to its value. It also recognizes a long Realm flag with one letter too few or too many.
func isMisspelt(name string) bool {
	const shortestStem, longStem = 3, 10
	if realmFamily.MatchString(name) && !slices.ContainsFunc(table, func(f flag) bool { return stem(f.name) == stem(name) }) {
		return false
	}
	word := strings.ToLower(stem(name))
	for _, f := range table {
		own := stem(f.name)
		value, isLonger := strings.CutPrefix(word, own)
		if editDistance(word, own) <= 1+len(own)/longStem || isLonger && number.MatchString(value) ||
			len(word) >= shortestStem && strings.HasPrefix(own, word) {
			return true
		}
	}
	for known := range realmFlags {
		if len(stem(known)) >= longStem && len(name) != len(known) && editDistance(name, known) == 1 {
			return true
		}
	}
	return false
}

// isMisspeltCategory accepts fewer edits than isMisspelt. Libraries name their own categories, and Sluice's short names
// are one letter away from many real ones, as dma is from rdma.
func isMisspeltCategory(word, own string) bool {
	const long = 6
	word = strings.ToLower(word)
	sorted := func(s string) []byte { return slices.Sorted(slices.Values([]byte(s))) }
	return editDistance(word, own) <= 1 && (len(own) >= long || slices.Equal(sorted(word), sorted(own)))
}
