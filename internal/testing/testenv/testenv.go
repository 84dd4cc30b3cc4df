// Package testenv holds the helpers that the tests of many packages share. They check errors and prerequisites, poll and
// make data (testenv.go), run subtests concurrently (atonce.go), run a test on a fake clock (bubble.go), compare
// with a checked-in listing (listing.go), and collect output (output.go).
package testenv

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Check ends the test if err is not nil.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// WantError fails the test unless err's message contains each of the parts.
func WantError(tb testing.TB, err error, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			tb.Errorf("got error %v, want one that says %q", err, part)
		}
	}
}

// Must returns v, and panics if err is not nil.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Within polls done until it returns true, and reports whether it did so within the limit.
func Within(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Noise returns n random bytes that depend only on the seed.
func Noise[Seed byte | int | uint64, Length int | int64](seed Seed, n Length) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(seed))
	data := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(data) // It never fails.
	return data
}

// SkipUnderRace skips a test that the race detector would make too slow.
func SkipUnderRace(tb testing.TB) {
	tb.Helper()
	if Race {
		tb.Skip("this test is too slow under the race detector")
	}
}

// CacheDir returns the user's cache folder, under which .ci/run installs what tests need.
func CacheDir() string {
	if dir, err := os.UserCacheDir(); err == nil {
		return dir
	}
	return "/tmp/.cache"
}

// Missing ends a test that this machine cannot run. It skips the test for a user, and fails it in CI, because CI must
// provide every prerequisite.
func Missing(tb testing.TB, format string, args ...any) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf(format, args...)
	}
	tb.Skipf(format, args...)
}

// Program returns the path of a program on PATH. If there is none, it calls [Missing].
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(tb, "this test needs %s on PATH: %v", name, err)
	}
	return path
}
