package flags

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// A Result is a parsed command line.
type Result struct {
	Settings Settings
	// Rest holds the application's arguments in their order, "--" included.
	Rest []string
	// Notice is "", or one line that names everything consumed without effect.
	Notice string
	// Given holds the flags that were given and have an effect, each with its last value.
	Given string
}

// A source is where a value came from. A later one overrides an earlier one.
type source int

const (
	fromOptions source = iota
	fromEnv
	fromCommandLine
)

type parser struct {
	Settings
	sources map[string]source // By flag name.
	values  map[string]string // By flag name, as they were written.
	// hasOperands is set if a word that follows no flag may be the application's.
	hasOperands bool
	rest        []string
	notice      notice
}

// Parse lays envArgs, the value of SLUICE_ARGS, and then args over base, which
// is Defaults as changed by Go options. It checks all three, and neither
// changes nor keeps their slices. Every error is a usage error.
func Parse(base Settings, envArgs string, args []string) (Result, error) {
	return parse(base, envArgs, args, true)
}

// ParseCommand is Parse for a program that takes nothing but flags, none of which has a colon in
// its name. It also consumes those of Legion and of Realm's modules that Parse would leave, so that a
// Realm user's whole command line can be given to such a program.
func ParseCommand(envArgs string, args []string) (Result, error) {
	return parse(Defaults(), envArgs, args, false)
}

func parse(base Settings, envArgs string, args []string, hasOperands bool) (Result, error) {
	p := &parser{Settings: base, hasOperands: hasOperands, sources: map[string]source{}, values: map[string]string{}}
	p.GPUIDs = append([]int(nil), base.GPUIDs...)
	if err := p.checkOptions(); err != nil {
		return Result{}, err
	}
	if err := p.takeEnv(envArgs); err != nil {
		return Result{}, fmt.Errorf("in SLUICE_ARGS: %w", err)
	}
	if err := p.takeCommandLine(args); err != nil {
		return Result{}, err
	}
	if err := p.reconcile(); err != nil {
		return Result{}, err
	}
	return Result{Settings: p.Settings, Rest: p.rest, Notice: p.notice.String(), Given: p.given()}, nil
}

func (p *parser) given() string {
	var words []string
	for _, f := range table {
		if value, isGiven := p.values[f.name]; isGiven {
			words = append(words, f.name, printable(value))
		}
	}
	return strings.Join(words, " ")
}

func (p *parser) checkOptions() error {
	for _, f := range table {
		if f.check == nil {
			continue
		}
		if err := f.check(p); err != nil {
			return fmt.Errorf("option %s (%s): %w", f.option, f.name, err)
		}
	}
	return nil
}

// takeEnv is stricter than takeCommandLine. What it leaves goes in front of the
// application's own arguments, where "--" or a stray word would silently end
// the application's flag parsing.
func (p *parser) takeEnv(envArgs string) error {
	words, err := splitWords(envArgs)
	if err != nil {
		return err
	}
	afterForeignFlag := false
	for len(words) > 0 {
		used, err := p.takeFlag(words, fromEnv)
		switch word := words[0]; {
		case err != nil:
			return err
		case used > 0:
			afterForeignFlag = false
		case word == "--":
			return errors.New(`"--" belongs on the command line; remove it`)
		case !afterForeignFlag && !looksLikeFlag(word):
			return fmt.Errorf("%q is not a flag or a flag's value; remove it%s", word, didYouMean(nearestFlag("-"+word)))
		default:
			p.rest = append(p.rest, word)
			used, afterForeignFlag = 1, true
		}
		words = words[used:]
	}
	return nil
}

func (p *parser) takeCommandLine(args []string) error {
	for len(args) > 0 && args[0] != "--" {
		used, err := p.takeFlag(args, fromCommandLine)
		if err != nil {
			return err
		}
		if used == 0 {
			p.rest = append(p.rest, args[0])
			used = 1
		}
		args = args[used:]
	}
	p.rest = append(p.rest, args...)
	return nil
}

// takeFlag consumes the flag at the head of words and returns how many words
// that took: none if the first is the application's.
func (p *parser) takeFlag(words []string, from source) (used int, err error) {
	name, value, attached := strings.Cut(words[0], "=")
	if strings.HasPrefix(name, "--") {
		name = name[1:]
	}
	// next is the word that may be the flag's value, if there is one.
	var next []string
	if !attached && len(words) > 1 && !looksLikeFlag(words[1]) {
		next, value = words[1:2], words[1]
	}
	own := lookup(name)
	kind, inRealm := realmFlags[name]
	switch {
	case own == nil && !inRealm:
		return p.takeUnknownFlag(name, next, from)
	case inRealm && (kind == noValue || kind == optionalNumber && !number.MatchString(value)):
		p.notice.addRealm(name)
		return 1, nil
	}

	used = 1 + len(next)
	if inRealm {
		return used, p.takeRealmFlag(name, kind, value)
	}
	return used, p.takeOwnFlag(own, value, from)
}

func (p *parser) takeOwnFlag(f *flag, value string, from source) error {
	if value == "" {
		return fmt.Errorf("%s needs a value; write %s %s", f.name, f.name, f.arg)
	}
	err := f.set(p, value)
	if err == nil && f.check != nil {
		err = f.check(p)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", f.name, printable(value), err)
	}
	p.sources[f.name], p.values[f.name] = from, value
	return nil
}

// takeRealmFlag checks a value that nothing will use, because otherwise a flag
// whose value was left out would swallow one of the application's arguments.
func (p *parser) takeRealmFlag(name string, kind valueKind, value string) error {
	const advice = "give it one, or remove this Realm flag, which has no effect in Sluice"
	if value == "" {
		return fmt.Errorf("%s needs a value; %s", name, advice)
	}
	if kind == numberValue && !startsWithNumber(value) {
		return fmt.Errorf("%s needs a number, not %q; %s", name, value, advice)
	}
	p.notice.addRealm(name)
	return nil
}

// looksLikeFlag is false for a negative number, which is a value, if a bad one.
func looksLikeFlag(word string) bool {
	return len(word) > 1 && word[0] == '-' && !startsWithNumber(word)
}

func startsWithNumber(word string) bool {
	word = strings.TrimPrefix(strings.TrimPrefix(word, "-"), ".")
	return word != "" && '0' <= word[0] && word[0] <= '9'
}

// printable quotes a word only where it would otherwise garble a message.
func printable(word string) string {
	if word == "" || strings.ContainsFunc(word, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return strconv.Quote(word)
	}
	return word
}
