package flags

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/observe/logging"
)

// ParseLevels lays spec over base by the rules of -level, for the Go option of
// the same meaning. Other categories are accepted and have no effect.
func ParseLevels(base logging.Levels, spec string) (logging.Levels, error) {
	p := parser{Settings: Settings{Levels: base}}
	err := p.setLevels(spec)
	return p.Levels, err
}

func (p *parser) setLevels(spec string) error {
	levels, foreign, err := logging.ParseLevels(p.Levels, spec)
	if bad, ok := errors.AsType[*logging.LevelError](err); ok {
		return fmt.Errorf("%w%s", err, didYouMean(nearest(bad.Word, logging.LevelNames())))
	}
	if err != nil {
		return err
	}
	for _, category := range foreign {
		if slices.ContainsFunc(logging.Categories(), func(own string) bool { return isMisspeltCategory(category, own) }) {
			return notOneOf("a log category", category, logging.Categories())
		}
		p.notice.addRealm("-level " + printable(category))
	}
	p.Levels = levels
	return nil
}
