package gputest

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/testing/testenv"
)

//go:embed testdata/standin testdata/nvml
var sources embed.FS

const (
	driverDir = "testdata/standin"
	nvmlDir   = "testdata/nvml"
)

// The compiled libraries are kept in memory, because no test lives long enough to own a file that all tests share.
var (
	driverImage = sync.OnceValues(func() ([]byte, error) { return compile(driverDir) })
	nvmlImage   = sync.OnceValues(func() ([]byte, error) { return compile(nvmlDir) })
)

func nvmlImageWithout(symbol string) ([]byte, error) {
	api, err := sources.ReadFile(nvmlDir + "/api.h")
	if err != nil {
		return nil, err
	}
	if !bytes.Contains(api, []byte(symbol+"(")) {
		return nil, fmt.Errorf("it has no %s to omit", symbol)
	}
	return compile(nvmlDir, "-D"+symbol+"=omitted")
}

// compile builds the C files in sourceDir into a shared library, and returns its contents. The tests of many
// packages need it, so it is cached in the user's cache folder under a hash of all its inputs.
func compile(sourceDir string, extraFlags ...string) ([]byte, error) {
	files, err := fs.Glob(sources, sourceDir+"/*.c")
	if err != nil {
		return nil, err
	}

	// The library has no soname on purpose. With one, the loader would return an already loaded copy for
	// libcuda.so.1 in every later test of the process. And it is never unloaded, because go-nvml keeps the
	// addresses that it has bound.
	flags := []string{
		"-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-O1", "-Wall", "-Wextra",
		"-Wl,-z,nodelete", "-o", "standin.so",
	}
	args := slices.Concat(flags, extraFlags, files)
	if slices.Contains(extraFlags, "-isystem") {
		// The key does not cover those headers.
		return runGCC(args)
	}
	key, err := fingerprint(args)
	if err != nil {
		return nil, err
	}
	cached := filepath.Join(testenv.CacheDir(), "sluice", "standin", key)
	if image, err := os.ReadFile(cached); err == nil {
		return image, nil
	}
	image, err := runGCC(args)
	if err == nil {
		_ = writeAtomically(cached, image) // Only speed depends on it.
	}
	return image, err
}

func fingerprint(args []string) (string, error) {
	version, err := exec.Command("gcc", "-v").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("gcc: %w\n%s", err, version)
	}
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q", version, args)
	err = fs.WalkDir(sources, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := sources.ReadFile(name)
		fmt.Fprintf(sum, "%q %q", name, text)
		return err
	})
	return hex.EncodeToString(sum.Sum(nil)), err
}

func runGCC(args []string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "sluice-standin-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	gcc := exec.Command("gcc", args...)
	gcc.Dir = dir
	if output, err := gcc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("gcc: %w\n%s", err, output)
	}
	return os.ReadFile(filepath.Join(dir, "standin.so"))
}

// writeAtomically writes a file so that other processes see all of it or none.
func writeAtomically(path string, image []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := path + "." + rand.Text()
	if err := os.WriteFile(draft, image, 0o600); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return os.Rename(draft, path)
}
