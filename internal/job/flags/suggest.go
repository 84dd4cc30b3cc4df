package flags

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

func notOneOf(what, word string, choices []string) error {
	return fmt.Errorf("%q is not %s; use one of %s%s",
		word, what, strings.Join(choices, ", "), didYouMean(nearest(word, choices)))
}

func didYouMean(guess string) string {
	if guess == "" {
		return ""
	}
	return " (did you mean " + guess + "?)"
}

// nearestFlag returns the flag that name was most likely meant to be, or "".
func nearestFlag(name string) string {
	// Sluice's own flags come first so that they win ties, since only they have an effect.
	var names []string
	for _, f := range table {
		names = append(names, f.name)
	}
	names = append(names, slices.Sorted(maps.Keys(realmFlags))...)

	// Only the part after the prefix is compared. The prefix would make all short names look alike, and is itself easy
	// to get wrong, as in -ll:obcount.
	stems := make([]string, len(names))
	for i, n := range names {
		stems[i] = stem(n)
	}
	if i := slices.Index(stems, nearest(stem(name), stems)); i >= 0 {
		return names[i]
	}
	return ""
}

func stem(name string) string {
	if _, after, found := strings.Cut(name, ":"); found {
		return after
	}
	return strings.TrimPrefix(name, "-")
}

// nearest returns the first of the choices that are closest to word, or "" if none is close enough to suggest.
func nearest(word string, choices []string) string {
	word = strings.ToLower(word)
	best, bestDistance := "", min(len(word)/4+1, 3)+1
	for _, choice := range choices {
		if d := editDistance(word, choice); d < bestDistance {
			best, bestDistance = choice, d
		}
	}
	if best != "" || len(word) < 3 {
		return best
	}
	// A name that is truncated, or joined to its value, has a large edit distance but is easy to recognize.
	for _, choice := range choices {
		if len(choice) >= 3 && (strings.HasPrefix(choice, word) || strings.HasPrefix(word, choice)) {
			return choice
		}
	}
	return ""
}

// editDistance counts the insertions, deletions, substitutions and adjacent swaps that turn a into b.
func editDistance(a, b string) int {
	// These are rows i-2, i-1 and i of the dynamic-programming table.
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, old, row = old, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			substitute := old[j-1]
			if a[i-1] != b[j-1] {
				substitute++
			}
			row[j] = min(substitute, old[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
