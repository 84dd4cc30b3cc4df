package flags

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/sluice/sluice/internal/base/format"
)

// A Result is a parsed command line.
type Result struct {
	Settings Settings
	// Rest holds the application's arguments in their order, "--" included.
	Rest []string
	// Notice is "", or one line that names every flag that was accepted and ignored.
	Notice string
	// Given lists those of Sluice's flags that were given, each with its last value.
	Given string
}

// A source is where a value came from. A source that is later in this list overrides an earlier one.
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
	// hasOperands is set if the application accepts positional arguments.
	hasOperands bool
	rest        []string
	ignored     []string // The Realm flags that were accepted and have no effect.
}

// Parse applies envArgs, the value of SLUICE_ARGS, and then args to base, which is Defaults as changed by Go options.
// It validates all three. It neither changes the caller's slices nor keeps them. Every error is a usage error.
func Parse(base Settings, envArgs string, args []string) (Result, error) {
	return parse(base, envArgs, args, true)
}

// ParseDefaults returns base as a program's own flags change it. They are written like SLUICE_ARGS, and the result is
// the base for Parse.
func ParseDefaults(base Settings, text string) (Settings, error) {
	p := &parser{Settings: base, sources: map[string]source{}, values: map[string]string{}}
	err := p.takeEnv(text)
	if err == nil && len(p.rest) > 0 {
		err = fmt.Errorf("%q is not a flag of Sluice's; remove it%s", p.rest[0], didYouMean(nearestFlag(p.rest[0])))
	}
	if err != nil {
		return base, fmt.Errorf("in the program's own flags: %w", err)
	}
	return p.Settings, nil
}

// ParseCommand is Parse for a program that has no positional arguments, and no flag with a colon in its name. It also
// consumes the flags of Legion and of Realm's modules, so that a Realm user can pass a whole command line.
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
	return Result{Settings: p.Settings, Rest: p.rest, Notice: p.notice(), Given: p.given()}, nil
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

// takeEnv is stricter than takeCommandLine. The words that it does not consume go in front of the application's own
// arguments, where "--" or a stray word would silently end the application's flag parsing.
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
			used = 1
			afterForeignFlag = true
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

// takeFlag consumes the flag at the start of words. It returns the number of words that it used, which is 0 if the
// first word belongs to the application.
func (p *parser) takeFlag(words []string, from source) (used int, err error) {
	name, value, attached := strings.Cut(words[0], "=")
	if strings.HasPrefix(name, "--") {
		name = name[1:]
	}
	var next []string // It holds the next word, if that could be the flag's value.
	if !attached && len(words) > 1 && !looksLikeFlag(words[1]) {
		next = words[1:2]
		value = words[1]
	}
	own := lookup(name)
	kind, inRealm := realmFlags[name]
	switch {
	case own == nil && !inRealm:
		return p.takeUnknownFlag(name, next, from)
	case inRealm && (kind == noValue || kind == optionalNumber && !number.MatchString(value)):
		p.ignore(name)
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
	p.sources[f.name] = from
	p.values[f.name] = value
	return nil
}

// takeRealmFlag checks a Realm flag's value, although nothing will use it. Otherwise a flag whose value was forgotten
// would swallow one of the application's arguments.
func (p *parser) takeRealmFlag(name string, kind valueKind, value string) error {
	const advice = "give it one, or remove this Realm flag, which has no effect in Sluice"
	if value == "" {
		return fmt.Errorf("%s needs a value; %s", name, advice)
	}
	if kind == numberValue && !startsWithNumber(value) {
		return fmt.Errorf("%s needs a number, not %q; %s", name, value, advice)
	}
	p.ignore(name)
	return nil
}

// looksLikeFlag returns false for a negative number, which is a flag's value even where it is out of range.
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

// reconcile applies the rules that involve several flags. It runs last, because a later source may resolve a conflict
// in an earlier one.
func (p *parser) reconcile() error {
	p.BufferCount = max(p.BufferCount, 1)
	p.Warn = min(p.Warn, p.Timeout)
	if pool := int64(p.BufferCount) * p.BufferSize; pool > maxPoolBytes {
		return fmt.Errorf("%s and %s make a pool of %s per rank; lower one until the pool is at most %s",
			p.cite(flagBufferCount, p.BufferCount), p.cite(flagBufferSize, format.Bytes(p.BufferSize)),
			format.Bytes(pool), format.Bytes(maxPoolBytes))
	}
	return p.reconcileGPUs()
}

// reconcileGPUs makes the number of GPUs agree with their list. If the two differ, the later source wins, so that
// -ll:gpu 0 on a command line turns off the GPUs that a program or a site's SLUICE_ARGS chose.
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
