package flags

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/format"
)

// reconcile applies the rules that span several flags. It runs last, because a
// later source may mend what an earlier one left at odds.
func (p *parser) reconcile() error {
	p.BufferCount = max(p.BufferCount, 1)
	p.Warn = min(p.Warn, p.Timeout)
	if pool := int64(p.BufferCount) * p.BufferSize; pool > MaxPoolBytes {
		return fmt.Errorf("%s and %s make a pool of %s per rank; lower one until the pool is at most %s",
			p.cite(flagBufferCount, p.BufferCount), p.cite(flagBufferSize, format.Bytes(p.BufferSize)),
			format.Bytes(pool), format.Bytes(MaxPoolBytes))
	}
	return p.reconcileGPUs()
}

// reconcileGPUs makes the count of GPUs agree with their list. Where the two
// differ, the later source wins, so that -ll:gpu 0 on a command line turns off
// the GPUs that a program or a site's SLUICE_ARGS chose.
func (p *parser) reconcileGPUs() error {
	listed := len(p.GPUIDs)
	countFrom, listFrom := p.sources[flagGPUs], p.sources[flagGPUIDs]
	switch {
	case listed == 0 || p.GPUs == listed:
	case p.GPUs < 0 || listFrom > countFrom:
		p.GPUs = listed
	case countFrom > listFrom && p.GPUs < listed:
		p.GPUIDs = append([]int(nil), p.GPUIDs[:p.GPUs]...)
	default:
		return fmt.Errorf("%s disagrees with %s; list one id for each GPU, or leave the count out",
			p.cite(flagGPUs, p.GPUs), p.cite(flagGPUIDs, formatIDs(p.GPUIDs)))
	}
	return nil
}

// cite names a setting so that the user can find where it was given.
func (p *parser) cite(name string, value any) string {
	text := fmt.Sprintf("%s %v", name, value)
	switch p.sources[name] {
	case fromOptions:
		return fmt.Sprintf("%s (option %s)", text, lookup(name).option)
	case fromEnv:
		return text + " (in SLUICE_ARGS)"
	default:
		return text
	}
}
