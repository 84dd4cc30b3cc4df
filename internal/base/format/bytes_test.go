package format

import "testing"

func TestBytesChoosesTheUnit(t *testing.T) {
	for bytes, want := range map[int64]string{
		0: "0 B", 1023: "1023 B", 4 << 10: "4 KiB", 7200: "7.031 KiB", 7 << 18: "1.75 MiB", 1 << 30: "1.00 GiB", 3 << 39: "1.50 TiB",
	} {
		if got := Bytes(bytes); got != want {
			t.Errorf("Bytes(%d) is %q, want %q", bytes, got, want)
		}
	}
}
