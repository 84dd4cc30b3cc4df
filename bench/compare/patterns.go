package main

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// patterns is the value of a flag that picks names. Left nil, it picks all.
type patterns []string

func (p *patterns) String() string { return strings.Join(*p, ",") }

func (p *patterns) Set(text string) error {
	*p = strings.Split(text, ",")
	return nil
}

func (p patterns) match(name string) bool {
	return p == nil || slices.ContainsFunc(p, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A malformed one matches nothing, which is reported.
		return matched
	})
}

// selectRows returns the rows that are picked, each with only the settings that are.
func selectRows(all []row, names, settings patterns) ([]row, error) {
	for _, pattern := range names {
		if !slices.ContainsFunc(all, func(r row) bool { return patterns{pattern}.match(r.name) }) {
			return nil, fmt.Errorf("-r: no row matches %q", pattern)
		}
	}
	var rows []row
	for _, r := range all {
		if !names.match(r.name) {
			continue
		}
		r.peers = slices.DeleteFunc(slices.Clone(r.peers), func(c contender) bool { return !settings.match(c.setting) })
		if len(r.peers) == 0 {
			return nil, fmt.Errorf("-s: no setting of the row %s matches", r.name)
		}
		rows = append(rows, r)
	}
	return rows, nil
}
