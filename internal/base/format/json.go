// Package format formats sizes and text for messages (text.go), and reads and writes JSON files (json.go).
package format

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// ReadJSON decodes a file.
func ReadJSON[T any](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// WriteJSON replaces a regular file atomically, so that a reader never sees a part of it. It writes any other kind of
// file, such as a pipe or a symbolic link, in place.
func WriteJSON[T any](path string, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	text = append(text, '\n')
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, text, 0o666)
	}
	if err := CheckFileSize(path, len(text)); err != nil {
		return err
	}
	// The name is random, since ranks in different containers, or in one process, can have the same process ID.
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+rand.Text())
	err = os.WriteFile(draft, text, 0o666)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}

// CheckFileSize returns an error if the process may not write a file of this size. The write itself
// would raise SIGXFSZ, which a Go program ignores, but which kills a C program that has loaded Go.
func CheckFileSize(path string, bytes int) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil || uint64(bytes) <= limit.Cur {
		return err
	}
	return fmt.Errorf("write %s: %w: it needs %d B, and ulimit -f allows %d", path, syscall.EFBIG, bytes, limit.Cur)
}
