package flags

import (
	"slices"
	"strings"
)

// A notice collects what is real in Realm and was consumed without effect, each thing once.
type notice struct{ realm []string }

func (n *notice) addRealm(what string) { n.realm = appendNew(n.realm, what) }

func (n *notice) String() string {
	if len(n.realm) == 0 {
		return ""
	}
	return "ignoring Realm flags that have no effect in Sluice: " + strings.Join(n.realm, ", ")
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
