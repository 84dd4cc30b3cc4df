package launch

import "testing"

func TestCrashMarker(t *testing.T) {
	for _, c := range []struct {
		name   string
		chunks []string
		want   string
	}{
		{"ordinary output", []string{"no panic: here\n", "runtime: 3.2 s\ngoroutine 7 is fine\n"}, "no panic: here\nruntime: 3.2 s\ngoroutine 7 is fine\n"},
		{"panic", []string{"a\npanic: b\n\n", "goroutine 1 [running]:\nmain.f()\n"}, "a\n[rank 3] panic: b\n[rank 3] \n[rank 3] goroutine 1 [running]:\n[rank 3] main.f()\n"},
		{"the program's own words", []string{"fatal error: no mesh\n{\"log\":1}\n\n"}, "[rank 3] fatal error: no mesh\n{\"log\":1}\n\n"},
		{"signal", []string{"SIGSEGV: segmentation violation\n"}, "[rank 3] SIGSEGV: segmentation violation\n"},
		{"bare stack", []string{"oops\ngoroutine 1 [running]:\n"}, "oops\n[rank 3] goroutine 1 [running]:\n"},
		{"long line", []string{"fatal error: a", "b\n\tc\n"}, "[rank 3] fatal error: ab\n[rank 3] \tc\n"},
		{"middle of a long line", []string{"do not ", "panic: b\n"}, "do not panic: b\n"},
	} {
		marker, got := &crashMarker{rank: 3}, ""
		for _, chunk := range c.chunks {
			got += string(marker.mark([]byte(chunk)))
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
