package flags

import (
	"math"
	"testing"
)

func TestParseSize(t *testing.T) {
	tests := []struct {
		text           string
		bareUnit, want int64
	}{
		{"0", 1, 0},
		{"7200", 1, 7200},
		{"010", 1, 10}, // Not octal.
		{"512", mib, 512 * mib},
		{"0.5", mib, 512 * kib},
		{"8b", mib, 8},
		{"256k", mib, 256 * kib},
		{"256KB", 1, 256 * kib},
		{"256KiB", 1, 256 * kib},
		{"1.5 MiB", 1, 1536 * kib},
		{"3.5g", 1, 3584 * mib},
		{".1k", 1, 102},
		{"2T", 1, 2 * tib},
		{"9223372036854775807", 1, math.MaxInt64},
	}
	for _, test := range tests {
		if got, err := ParseSize(test.text, test.bareUnit); got != test.want || err != nil {
			t.Errorf("ParseSize(%q, %d) = %d, %v; want %d", test.text, test.bareUnit, got, err, test.want)
		}
	}
	for _, text := range []string{
		"", ".", "k", "-1", "+1", "1.5", "1.5b", "1.2.3k", "1e3", "0x10", "1/2", "4x", "4ki", "4kbb", "nan",
		"9223372036854775808", "8388608t",
	} {
		if got, err := ParseSize(text, 1); err == nil {
			t.Errorf("ParseSize(%q, 1) = %d, want an error", text, got)
		}
	}
}
