// Package jsonfile reads and writes files of one JSON value, which several ranks may share.
package jsonfile

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
)

// Read decodes a file.
func Read[T any](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// Write replaces a regular file in one step, so that a reader sees it whole or not at
// all. Anything else, such as a pipe or a link, is written in place.
func Write[T any](path string, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	text = append(text, '\n')
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, text, 0o666)
	}
	// Ranks in containers, or in one process, have the same process ID.
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+rand.Text())
	if err = os.WriteFile(draft, text, 0o666); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}
