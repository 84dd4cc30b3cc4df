package analyze

import (
	"slices"
	"strings"
	"testing"
)

func TestRecordTornAtAnyByteOfItsText(t *testing.T) {
	const other = "[0 - 7f00aa]    0.000050 {1}{dma}: some detail\n"
	for name, c := range map[string]struct{ label, between string }{
		"no labels":       {"", other},
		"Open MPI 5":      {"[1,3]<stderr>: ", other},
		"tag in mid-line": {"[1,3]<stderr>:", "[1,0]<stderr>:" + other},
	} {
		t.Run(name, func(t *testing.T) {
			lines := slices.Collect(strings.Lines(prefixed(c.label, frozenLog)))
			for i, line := range lines {
				head, tail := strings.Join(lines[:i], ""), strings.Join(lines[i+1:], "")
				for at := strings.Index(line, "}: ") + len("}: "); at < len(line); at++ {
					log := head + line[:at] + c.between + c.label + line[at:] + tail
					checkFrozen(t, analyzed(t, log))
					if t.Failed() {
						t.Fatalf("torn after %q", line[:at])
					}
				}
			}
		})
	}
}

func TestRequestSurvivesATornHeaderOrABrokenLine(t *testing.T) {
	line := grep(" completed ", frozenLog)
	for at := 1; at < len(line); at++ {
		fragments := "3: " + line[:at] + "\n0: hello\n3: " + line[at:]
		if r := analyzed(t, strings.Replace(frozenLog, line, fragments, 1)); r.Completed != 1 || len(r.Stuck) != 1 {
			t.Fatalf("torn after %q:\n%s", line[:at], r.Text(0))
		}
	}
}

func TestRecordCutShortIsCountedAndNeverGuessed(t *testing.T) {
	log := finished.through(completed)
	end := strings.LastIndex(log, finished.after()) + idDigits
	for at := strings.LastIndex(log, requestPrefix); at < end; at++ {
		r := analyzed(t, log[:at])
		if r.Completed != 0 || len(r.Stuck) != 1 || r.Unreadable != 1 {
			t.Fatalf("cut at %q:\n%s", log[at:], r.Text(0))
		}
		checkContains(t, r, "1 unreadable line, the first at log:9")
	}
}
