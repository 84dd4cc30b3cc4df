package testenv

import "testing"

// Check ends the test if err is not nil.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// SkipUnderRace skips a test that the race detector would make too slow.
func SkipUnderRace(tb testing.TB) {
	tb.Helper()
	if Race {
		tb.Skip("this test is too slow under the race detector")
	}
}
