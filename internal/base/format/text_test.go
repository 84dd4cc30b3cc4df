package format

import (
	"math"
	"testing"
)

func TestBytes(t *testing.T) {
	for bytes, want := range map[int64]string{
		-1:            "-1 B",
		0:             "0 B",
		512:           "512 B",
		1 << 10:       "1 KiB",
		7200:          "7200 B",
		1023:          "1023 B",
		4 << 10:       "4 KiB",
		7 << 18:       "1.75 MiB",
		1 << 30:       "1 GiB",
		3 << 39:       "1.5 TiB",
		256 << 10:     "256 KiB",
		100_000:       "97.7 KiB",
		1280 << 10:    "1.25 MiB",
		1536 << 10:    "1.5 MiB",
		1<<20 + 1:     "1.0 MiB",
		3 << 40:       "3 TiB",
		math.MaxInt64: "8.0 EiB",
	} {
		if got := Bytes(bytes); got != want {
			t.Errorf("Bytes(%d) = %q, want %q", bytes, got, want)
		}
	}
}
