package logging

import (
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
)

// The categories that Sluice logs under. The first three are spelt as in
// Realm, so that a job script's -level carries over.
const (
	DMA     = "dma"     // A line when a copy starts and completes, at info.
	Plan    = "xplan"   // Each copy's plan, at info.
	GPU     = "gpudma"  // Batches of GPU work, at debug.
	Net     = "net"     // Connections, at info.
	Runtime = "runtime" // Everything else.
)

var categories = [...]string{DMA, Plan, GPU, Net, Runtime}

// Categories returns the names of Sluice's categories.
func Categories() []string { return slices.Clone(categories[:]) }

// scale is Realm's: the index is the number that -level takes and a line shows.
var scale = [...]struct {
	name  string
	level slog.Level
}{
	{"spew", slog.LevelDebug - 4},
	{"debug", slog.LevelDebug},
	{"info", slog.LevelInfo},
	{"print", slog.LevelInfo + 2},
	{"warning", slog.LevelWarn},
	{"error", slog.LevelError},
	{"fatal", slog.LevelError + 4},
	{"none", math.MaxInt},
}

// LevelNames returns the names of the levels 0 to 7.
func LevelNames() []string {
	names := make([]string, len(scale))
	for i, s := range scale {
		names[i] = s.name
	}
	return names
}

// levelNumber rounds a record's level down onto Realm's scale.
func levelNumber(level slog.Level) int {
	n := 0
	for n+1 < len(scale) && scale[n+1].level <= level {
		n++
	}
	return n
}

// Levels says how much each category logs. The zero value logs warnings and worse.
type Levels struct {
	general  threshold // For the categories that have none of their own.
	category [len(categories)]threshold
}

type threshold struct {
	set   bool
	level slog.Level
}

// Level returns the least level that the category logs.
func (l Levels) Level(category string) slog.Level {
	if i := slices.Index(categories[:], category); i >= 0 && l.category[i].set {
		return l.category[i].level
	}
	if l.general.set {
		return l.general.level
	}
	return slog.LevelWarn
}

// Quiet returns the levels with nothing below warnings.
func (l Levels) Quiet() Levels {
	l.general.level = max(l.general.level, slog.LevelWarn)
	for i := range l.category {
		l.category[i].level = max(l.category[i].level, slog.LevelWarn)
	}
	return l
}

// A LevelError reports a word that names no level.
type LevelError struct{ Word string }

func (e *LevelError) Error() string {
	return fmt.Sprintf("%q is not a level; use 0 to 7 or one of %s", e.Word, strings.Join(LevelNames(), ", "))
}

// ParseLevels lays spec, the value of -level, over base. The spec is a
// comma-separated list of LEVEL and CATEGORY=LEVEL. As in Realm, a category's
// own level wins over a bare one, whichever came first.
//
// Categories that are not Sluice's are returned in foreign, for the caller to
// excuse or refuse.
func ParseLevels(base Levels, spec string) (levels Levels, foreign []string, err error) {
	levels = base
	for item := range strings.SplitSeq(spec, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue // Scripts that build the list piece by piece leave stray commas.
		}
		category, word, named := strings.Cut(item, "=")
		if !named {
			if slices.Contains(categories[:], item) {
				return base, nil, fmt.Errorf("category %s has no level; write %s=debug, for example", item, item)
			}
			word = item
		}
		t, err := parseThreshold(word)
		if err != nil {
			return base, nil, err
		}
		switch i := slices.Index(categories[:], category); {
		case !named:
			levels.general = t
		case i >= 0:
			levels.category[i] = t
		default:
			foreign = append(foreign, category)
		}
	}
	return levels, foreign, nil
}

func parseThreshold(word string) (threshold, error) {
	name := strings.ToLower(word)
	if name == "warn" { // Realm takes both spellings.
		name = "warning"
	}
	for n, s := range scale {
		if name == s.name || name == fmt.Sprint(n) {
			return threshold{set: true, level: s.level}, nil
		}
	}
	return threshold{}, &LevelError{Word: word}
}
