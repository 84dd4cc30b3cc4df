package transport

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// AnyPort is the text of the zero Ports.
const AnyPort = "any"

// Ports are the TCP ports on which a rank may listen. The zero value leaves the choice to the kernel.
type Ports struct {
	// Low and High are both included.
	Low, High int
	// Reserved lists the ports to leave free, because the other ranks will look for rank 0 on them.
	Reserved []int
}

// ParsePorts parses LOW-HIGH. [Ports.Check] validates the numbers.
func ParsePorts(text string) (Ports, error) {
	if text == AnyPort {
		return Ports{}, nil
	}
	first, last, _ := strings.Cut(text, "-")
	low, badLow := strconv.Atoi(strings.TrimSpace(first))
	high, badHigh := strconv.Atoi(strings.TrimSpace(last))
	if badLow != nil || badHigh != nil || low == 0 && high == 0 {
		return Ports{}, errors.New("not a range of ports; write the first and the last, as in 7000-7099")
	}
	return Ports{Low: low, High: high}, nil
}

// Check returns an error if the range could not be valid on any host.
func (p Ports) Check() error {
	switch {
	case !p.Confined():
	case min(p.Low, p.High) < 1 || max(p.Low, p.High) > math.MaxUint16:
		return fmt.Errorf("ports are from 1 to %d; use a range such as 7000-7099", math.MaxUint16)
	case p.Low > p.High:
		return fmt.Errorf("the lower port comes first; write %d-%d", p.High, p.Low)
	}
	return nil
}

// Confined reports whether a range was given.
func (p Ports) Confined() bool { return p.Low != 0 || p.High != 0 }

// Candidates yields the ports to try, lowest first. With no range that is 0, for which the kernel picks one.
func (p Ports) Candidates(yield func(port int) bool) {
	for port := p.Low; port <= p.High; port++ {
		if !slices.Contains(p.Reserved, port) && !yield(port) {
			return
		}
	}
}

func (p Ports) String() string {
	if !p.Confined() {
		return AnyPort
	}
	return fmt.Sprintf("%d-%d", p.Low, p.High)
}
