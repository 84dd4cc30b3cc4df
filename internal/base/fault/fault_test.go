package fault

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/watchdog"
)

var pinned = []Code{
	1: Invalid, 2: Handle, 3: Memory, 4: GPU, 5: Closed, 6: Refused, 7: Forgotten, 8: Mismatch, 9: Verdict, 10: Usage,
	11: Canceled, 12: Task, 13: Limit,
}

func TestCodesArePinned(t *testing.T) {
	for number, code := range pinned {
		if int(code) != number || number > 0 && codeNames[code] == "" {
			t.Errorf("code %d is now %d, named %q", number, code, codeNames[code])
		}
	}
	if len(codeNames) != len(pinned)-1 {
		t.Error("a code is not pinned")
	}
	if text := Code(200).Error(); !strings.Contains(text, "200") {
		t.Errorf("an unknown code reads %q", text)
	}
}

func travel(t *testing.T, e *Error) *Error {
	t.Helper()
	body := Append(nil, e)
	// The frames that carry an error add less than this.
	if len(body) > wire.MaxBodyBytes-256 {
		t.Fatalf("an error takes %d B", len(body))
	}
	r := wire.NewReader(body)
	got := Read(&r)
	if err := r.End(); err != nil {
		t.Fatal(err)
	}
	return got
}

func TestErrorKeepsItsMeaning(t *testing.T) {
	if got := travel(t, nil); got != nil {
		t.Errorf("no error arrived as %v", got)
	}
	for _, code := range pinned[1:] {
		if code == Verdict {
			continue
		}
		sent := New(code, "rank %d: %w", 3, context.Canceled).In("copy 4:1")
		if !errors.Is(sent, context.Canceled) {
			t.Errorf("%v lost its cause", sent)
		}
		got := travel(t, sent)
		if got.Error() != "copy 4:1: rank 3: context canceled" {
			t.Errorf("arrived as %q", got)
		}
		for _, other := range pinned {
			if errors.Is(got, other) != (other == code) {
				t.Errorf("code %d: errors.Is is wrong for code %d", code, other)
			}
		}
	}
}

func TestVerdictTravelsInOutline(t *testing.T) {
	outline := watchdog.Report{Cause: watchdog.OBCount, Culprits: []int{0, 70_000}, Rerun: "-gex:obcount 7"}
	whole := outline
	whole.Evidence = []string{"stays behind"}
	got := travel(t, FromReport(&whole).In("copy"))
	var verdict *watchdog.Error
	if !errors.Is(got, Verdict) || !errors.As(got, &verdict) || !reflect.DeepEqual(*verdict.Report, outline) {
		t.Errorf("arrived as %v, with %+v", got, verdict)
	}
}

func TestLongErrorKeepsBothEnds(t *testing.T) {
	got := travel(t, New(Task, "what: %s: why", strings.Repeat("€", 5000))).Text
	if !strings.HasPrefix(got, "what: €") || !strings.HasSuffix(got, "€: why") || !utf8.ValidString(got) {
		t.Errorf("arrived as %q", got)
	}
}

func TestLargestErrorFitsAFrame(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	got := travel(t, FromReport(&watchdog.Report{Cause: watchdog.Cause(long), Culprits: make([]int, 10_000), Rerun: long}))
	if len(got.Text) != maxTextBytes || len(got.Report().Culprits) != maxCulprits {
		t.Errorf("%d B of text and %d culprits arrived", len(got.Text), len(got.Report().Culprits))
	}
}

// A rank passes on the errors that it receives.
func FuzzRead(f *testing.F) {
	f.Add([]byte{0})
	f.Add([]byte(Append(nil, New(GPU, "lost"))))
	f.Add([]byte(Append(nil, FromReport(&watchdog.Report{Cause: watchdog.PeerLost, Culprits: []int{7}}))))
	f.Add([]byte(wire.Body{byte(Verdict)}.Text("", 0).Text("", 0).Text("", 0).Int32(-1)))
	f.Fuzz(func(t *testing.T, body []byte) {
		r := wire.NewReader(body)
		if e := Read(&r); r.End() == nil {
			if once := travel(t, e); !reflect.DeepEqual(once, travel(t, once)) || e != nil && once.Code != e.Code {
				t.Errorf("%v changes as it is passed on", e)
			}
		}
	})
}
