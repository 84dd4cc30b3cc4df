// Package networks opens the transports that -ll:networks allows (networks.go, ucx.go), finds the routes for large
// copies over them (routes.go), and describes them for "sluice doctor" (placement.go).
package networks

import (
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/shm"
	"github.com/sluice/sluice/internal/net/transport/tcp"
)

var errLeftOut = errors.New("-ll:networks leaves it out")

// Config says where and how a rank listens.
type Config struct {
	Settings *flags.Settings
	Job      *rendezvous.Job
	// IPs are the addresses to listen on, joined with commas.
	IPs string
	// Bell is how every transport wakes the goroutine that polls.
	Bell      transport.Bell
	RDMAPorts func() []string
}

// Listeners is what a rank listens on.
type Listeners struct {
	// Data has the transports of the data path, best first.
	Data []transport.Transport
	// Watchdog is the watchdog's own listener. It is separate, so that the watchdog works when the data path does not.
	Watchdog transport.Endpoint
	// NoUCX says why Data has no UCX transport, if it has none.
	NoUCX error
}

// Allows reports whether -ll:networks allows a network.
func Allows(s *flags.Settings, name string) bool {
	return s.Networks == nil || slices.Contains(s.Networks, name)
}

// Open starts to listen. After an error nothing stays open.
func Open(c Config) (l Listeners, err error) {
	defer func() {
		if err != nil {
			for _, t := range l.Data {
				_ = t.Close()
			}
		}
	}()
	c.Job.RestrictPorts(c.Settings.Ports)
	if Allows(c.Settings, flags.SHM) {
		t, err := shm.New(c.Bell)
		if err != nil {
			return l, err
		}
		l.Data = append(l.Data, t)
	}
	if err := l.addUCX(c); err != nil {
		return l, err
	}
	if Allows(c.Settings, flags.TCP) {
		t, err := tcp.New(c.IPs, c.Job.Ports, c.Bell)
		if err != nil {
			return l, err
		}
		l.Data = append(l.Data, t)
	}
	l.Watchdog, err = tcp.Listen(c.IPs, c.Job.Ports)
	return l, err
}
