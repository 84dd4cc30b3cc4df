package runtime

import "github.com/sluice/sluice/internal/watchdog/monitor"

// envSlurmNode is the name by which Slurm knows a host. It may differ from the host's own,
// and is the only one that --exclude takes.
const envSlurmNode = "SLURMD_NODENAME"

// contacts returns each rank's. A launcher may pass its own environment on to other hosts,
// so a name of Slurm's that several machines claim is dropped.
func (r roster) contacts() []monitor.Contact {
	machines, shared := map[string]string{}, map[string]bool{}
	for rank := range r.cards {
		c := &r.cards[rank]
		if machine, claimed := machines[c.monitor.SlurmNode]; claimed && machine != c.machine {
			shared[c.monitor.SlurmNode] = true
		}
		machines[c.monitor.SlurmNode] = c.machine
	}
	return column(r, func(c *card) monitor.Contact {
		contact := c.monitor
		if shared[contact.SlurmNode] {
			contact.SlurmNode = ""
		}
		return contact
	})
}
