package flags

import (
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
)

// These are Sluice's log categories. The first three have Realm's names, so that the -level flag in a job script
// written for Realm still works.
const (
	LogDMA     = "dma"     // A line when a copy starts and completes, at info.
	LogPlan    = "xplan"   // Each copy's plan, at info.
	LogGPU     = "gpudma"  // Batches of GPU work, at debug.
	LogNet     = "net"     // Connections, at info.
	LogRuntime = "runtime" // Everything else.
)

var categories = [...]string{LogDMA, LogPlan, LogGPU, LogNet, LogRuntime}

// These are Realm's log levels, by name and as slog levels. The index is the number that -level accepts and that a log
// line shows.
var (
	levelNames = []string{"spew", "debug", "info", "print", "warning", "error", "fatal", "none"}
	slogLevels = []slog.Level{
		slog.LevelDebug - 4, slog.LevelDebug, slog.LevelInfo, slog.LevelInfo + 2,
		slog.LevelWarn, slog.LevelError, slog.LevelError + 4, math.MaxInt,
	}
)

// LevelNumber rounds a level down to one of Realm's, and returns its number.
func LevelNumber(level slog.Level) int {
	n := 0
	for n+1 < len(slogLevels) && slogLevels[n+1] <= level {
		n++
	}
	return n
}

// Levels holds the lowest level that each category logs. The zero value logs warnings and worse.
type Levels struct {
	general  threshold // It applies to the categories that have no level of their own.
	category [len(categories)]threshold
}

type threshold struct {
	set   bool
	level slog.Level
}

// Level returns the lowest level that the category logs.
func (l Levels) Level(category string) slog.Level {
	if i := slices.Index(categories[:], category); i >= 0 && l.category[i].set {
		return l.category[i].level
	}
	if l.general.set {
		return l.general.level
	}
	return slog.LevelWarn
}

// Quiet returns a copy of l in which no category logs anything below a warning.
func (l Levels) Quiet() Levels {
	l.general.level = max(l.general.level, slog.LevelWarn)
	for i := range l.category {
		l.category[i].level = max(l.category[i].level, slog.LevelWarn)
	}
	return l
}

// ParseLevels applies spec, which has the syntax of -level, on top of base. It ignores unknown categories.
func ParseLevels(base Levels, spec string) (Levels, error) {
	p := parser{Settings: Settings{Levels: base}}
	if err := p.setLevels(spec); err != nil {
		return base, err
	}
	return p.Levels, nil
}

// setLevels applies a comma-separated list of LEVEL and CATEGORY=LEVEL. As in
// Realm, a category's own level overrides a bare one, whichever comes first.
func (p *parser) setLevels(spec string) error {
	for item := range strings.SplitSeq(spec, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue // Scripts that build the list piece by piece leave stray commas.
		}
		if slices.Contains(categories[:], item) {
			return fmt.Errorf("category %s has no level; write %s=debug, for example", item, item)
		}
		category, word, named := strings.Cut(item, "=")
		if !named {
			word = item
		}
		t, err := parseThreshold(word)
		if err != nil {
			return err
		}
		switch i := slices.Index(categories[:], category); {
		case !named:
			p.Levels.general = t
		case i >= 0:
			p.Levels.category[i] = t
		case slices.ContainsFunc(categories[:], func(own string) bool { return isMisspeltCategory(category, own) }):
			return notOneOf("a log category", category, categories[:])
		default:
			p.ignore("-level " + printable(category))
		}
	}
	return nil
}

func parseThreshold(word string) (threshold, error) {
	name := strings.ToLower(word)
	if name == "warn" { // Realm takes both spellings.
		name = "warning"
	}
	for n, level := range slogLevels {
		if name == levelNames[n] || name == strconv.Itoa(n) {
			return threshold{set: true, level: level}, nil
		}
	}
	return threshold{}, fmt.Errorf("%q is not a level; use 0 to 7 or one of %s%s",
		word, strings.Join(levelNames, ", "), didYouMean(nearest(word, levelNames)))
}
