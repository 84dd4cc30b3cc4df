package flags

import (
	"slices"
	"strings"
)

var networks = []string{SHM, UCX, TCP}

// chooseNetworks sets Networks to those of names that Sluice has. A list with
// none of them means nothing here, and leaves the earlier choice standing.
func (p *parser) chooseNetworks(names []string) error {
	var chosen []string
	for _, name := range names {
		name = strings.TrimSpace(name)
		switch {
		case slices.Contains(networks, name):
			chosen = appendNew(chosen, name)
		case slices.Contains(realmNetworks, name):
			p.notice.addRealm("-ll:networks " + name)
		default:
			return notOneOf("a network", name, networks)
		}
	}
	if chosen != nil {
		p.Networks = chosen
	}
	return nil
}

// checkNetworks holds the list of a Go option to the flag's rules.
func (p *parser) checkNetworks() error {
	names := p.Networks
	p.Networks = nil
	return p.chooseNetworks(names)
}
