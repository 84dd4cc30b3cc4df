package flags

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

func verbatim(text string) (string, error) { return text, nil }

func parseList(text string) ([]string, error) { return strings.Split(text, ","), nil }

// parseJournal treats words such as on and off as switch settings, and not as the names of folders.
func parseJournal(text string) (string, error) {
	switch on, err := parseSwitch(text); {
	case err != nil:
		return text, nil // Any other word is a folder.
	case on:
		return "", errors.New("this takes a folder; use . to record in the working directory")
	default:
		return JournalOff, nil
	}
}

func parseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "true", "on":
		return true, nil
	case "0", "false", "off":
		return false, nil
	}
	return false, errors.New("not a switch setting; use 1 for on or 0 for off")
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	switch {
	case n < 0:
		return 0, errors.New("a count cannot be negative; use a whole number, such as 4")
	case errors.Is(err, strconv.ErrRange):
		return 0, errors.New("the number is far too large; use a smaller one")
	case err != nil:
		return 0, errors.New("not a count; use a whole number, such as 4")
	}
	return n, nil
}

func checkRange(n, least, most int) error {
	if n < least || n > most {
		return fmt.Errorf("%d is out of range; use %d to %d", n, least, most)
	}
	return nil
}

func (p *parser) checkGPUs() error {
	if p.GPUs == -1 {
		return nil
	}
	return checkRange(p.GPUs, 0, maxGPUs)
}

func parseIDs(text string) ([]int, error) {
	var ids []int
	for word := range strings.SplitSeq(text, ",") {
		id, err := strconv.Atoi(strings.TrimSpace(word))
		if err != nil {
			return nil, fmt.Errorf("%q is not a device number; use a list such as 0,2", word)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func formatIDs(ids []int) string {
	words := make([]string, len(ids))
	for i, id := range ids {
		words[i] = strconv.Itoa(id)
	}
	return strings.Join(words, ",")
}

func checkIDs(ids []int) error {
	for i, id := range ids {
		if err := checkRange(id, 0, maxGPUs-1); err != nil {
			return fmt.Errorf("device %w", err)
		}
		if slices.Contains(ids[:i], id) {
			return fmt.Errorf("device %d is listed twice; list each once", id)
		}
	}
	return nil
}

func sizeIn(bareUnit int64) func(string) (int64, error) {
	return func(text string) (int64, error) { return ParseSize(text, bareUnit) }
}

func checkBufferSize(bytes int64) error {
	if bytes >= minBufferSize && bytes <= maxBufferSize {
		return nil
	}
	guess := ""
	if bytes >= minBufferSize/kib && bytes <= kib { // Most likely the unit was left out.
		guess = fmt.Sprintf("%dk", bytes)
	}
	return fmt.Errorf("%d bytes is out of range; use 4k to 1g%s", bytes, didYouMean(guess))
}

func checkLimit(bytes int64) error {
	if bytes < -1 {
		return fmt.Errorf("%d bytes is negative; use a size, or -1 to grow on demand", bytes)
	}
	return nil
}

func checkLogFile(file string) error {
	if file == "+" {
		return errors.New("no file follows the +; write +FILE to append to FILE")
	}
	return nil
}

// parseDuration accepts Go's durations, and a bare number of seconds.
func parseDuration(text string) (time.Duration, error) {
	if strings.Trim(text, "-.0123456789") == "" {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return 0, errors.New("not a time; use seconds, or a number and a unit, such as 500ms, 30s or 5m")
	case d < 0:
		return 0, errors.New("a time cannot be negative; use one such as 30s")
	}
	return d, nil
}

func parseDurationOrOff(text string) (time.Duration, error) {
	if text == "off" {
		return 0, nil
	}
	return parseDuration(text)
}

func checkTimeLimit(d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("%v is too short; use a time above zero, or -wd:action warn so that silence fails nothing", d)
	}
	return nil
}

func checkAction(action string) error {
	actions := []string{ActionExit, ActionError, ActionWarn, ActionFreeze}
	if slices.Contains(actions, action) {
		return nil
	}
	return notOneOf("an action", action, actions)
}

var networks = []string{SHM, UCX, TCP}

// chooseNetworks sets Networks to the names that Sluice supports. If there are none, it keeps the earlier choice.
func (p *parser) chooseNetworks(names []string) error {
	var chosen []string
	for _, name := range names {
		name = strings.TrimSpace(name)
		switch {
		case slices.Contains(networks, name):
			chosen = appendNew(chosen, name)
		case slices.Contains(realmNetworks, name):
			p.ignore("-ll:networks " + name)
		default:
			return notOneOf("a network", name, networks)
		}
	}
	if chosen != nil {
		p.Networks = chosen
	}
	return nil
}

// checkNetworks applies the flag's rules to the list that a Go option gave.
func (p *parser) checkNetworks() error {
	names := p.Networks
	p.Networks = nil
	return p.chooseNetworks(names)
}
