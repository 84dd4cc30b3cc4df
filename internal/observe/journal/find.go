package journal

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Find returns the jobs' folders that a path leads to, the latest job first: those
// in it, or else the path itself.
func Find(path string) ([]string, error) {
	const advice = "name the " + JobPrefix + "JOB folder from the watchdog's warning, or the one given to -wd:journal"
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, advice)
	}
	var folders []string
	times := map[string]time.Time{}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), JobPrefix) {
			continue
		}
		folder := filepath.Join(path, entry.Name())
		if at, isJob := began(folder); isJob {
			folders, times[folder] = append(folders, folder), at
		}
	}
	if len(folders) == 0 {
		if _, isJob := began(path); isJob {
			return []string{path}, nil
		}
		return nil, fmt.Errorf("%s holds no journal; %s", path, advice)
	}
	slices.SortFunc(folders, func(a, b string) int { return times[b].Compare(times[a]) })
	return folders, nil
}

// began says when a folder's job began. Copying a folder changes its files' times, so
// those are only the last resort.
func began(folder string) (at time.Time, isJob bool) {
	ranks, _ := numbered(folder, RankPrefix)
	for _, rank := range ranks {
		about, err := readAbout(RankFolder(folder, rank))
		if err == nil {
			return about.Began, true
		}
		_, isLater := errors.AsType[formatError](err)
		isJob = isJob || isLater
	}
	// Otherwise only its name tells it from a folder with an application's own rank-0.
	if absolute, _ := filepath.Abs(folder); !isJob && !strings.HasPrefix(filepath.Base(absolute), JobPrefix) {
		return at, false
	}
	// A job whose ranks -wd:diagnose left out has only its report.
	_, noReport := os.Stat(filepath.Join(folder, ReportFile))
	info, err := os.Stat(folder)
	if err != nil || len(ranks) == 0 && noReport != nil {
		return at, false
	}
	return info.ModTime(), true
}

// numbered returns in order the numbers that follow a prefix in the names in a folder.
func numbered(folder, prefix string) ([]int, error) {
	entries, err := os.ReadDir(folder)
	numbers := map[int]bool{}
	for _, entry := range entries {
		digits, prefixed := strings.CutPrefix(entry.Name(), prefix)
		if n, err := strconv.ParseUint(digits, 10, 31); prefixed && err == nil {
			numbers[int(n)] = true
		}
	}
	return slices.Sorted(maps.Keys(numbers)), err
}
