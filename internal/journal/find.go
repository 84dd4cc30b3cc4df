package journal

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Find returns the jobs' folders that a path leads to, the latest job first: the path
// itself, or those in it.
func Find(path string) ([]string, error) {
	const advice = "name the " + jobPrefix + "JOB folder from the watchdog's warning, or the one given to -wd:journal"
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, advice)
	}
	if _, isJob := began(path); isJob {
		return []string{path}, nil
	}
	var folders []string
	times := map[string]time.Time{}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), jobPrefix) {
			continue
		}
		folder := filepath.Join(path, entry.Name())
		if at, isJob := began(folder); isJob {
			folders, times[folder] = append(folders, folder), at
		}
	}
	if len(folders) == 0 {
		return nil, fmt.Errorf("%s holds no journal; %s", path, advice)
	}
	slices.SortFunc(folders, func(a, b string) int { return times[b].Compare(times[a]) })
	return folders, nil
}

// began says when a folder's job began. Copying a folder changes its files' times, so
// those are only the last resort.
func began(folder string) (at time.Time, isJob bool) {
	ranks, _ := numbered(folder, rankPrefix)
	for _, rank := range ranks {
		if about, err := readAbout(rankFolder(folder, rank)); err == nil {
			return about.Began, true
		}
	}
	if len(ranks) > 0 {
		info, err := os.Stat(folder)
		if err != nil {
			return at, false
		}
		return info.ModTime(), true
	}
	// A job whose ranks -wd:diagnose left out has only its report.
	info, err := os.Stat(filepath.Join(folder, reportFile))
	if err != nil || !strings.HasPrefix(filepath.Base(folder), jobPrefix) {
		return at, false
	}
	return info.ModTime(), true
}
