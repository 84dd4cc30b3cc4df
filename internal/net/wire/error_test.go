package wire

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/watchdog"
)

var codes = []fault.Code{
	fault.Invalid, fault.Handle, fault.Memory, fault.GPU, fault.Closed, fault.Refused, fault.Forgotten, fault.Mismatch,
	fault.Verdict, fault.Usage, fault.Canceled, fault.Task, fault.Limit,
}

func travel(t *testing.T, e *fault.Error) *fault.Error {
	t.Helper()
	body := AppendError(nil, e)
	// The frames that carry an error add less than this.
	if len(body) > MaxBodyBytes-256 {
		t.Fatalf("an error takes %d B", len(body))
	}
	r := NewReader(body)
	got := ReadError(&r)
	if err := r.End(); err != nil {
		t.Fatal(err)
	}
	return got
}

func TestErrorKeepsItsMeaning(t *testing.T) {
	if got := travel(t, nil); got != nil {
		t.Errorf("no error arrived as %v", got)
	}
	for _, code := range codes {
		if code == fault.Verdict {
			continue
		}
		sent := fault.New(code, "rank %d: %w", 3, context.Canceled).In("copy 4:1")
		if !errors.Is(sent, context.Canceled) {
			t.Errorf("%v lost its cause", sent)
		}
		got := travel(t, sent)
		if got.Error() != "copy 4:1: rank 3: context canceled" {
			t.Errorf("arrived as %q", got)
		}
		for _, other := range codes {
			if errors.Is(got, other) != (other == code) {
				t.Errorf("code %d: errors.Is is wrong for code %d", code, other)
			}
		}
	}
}

func TestVerdictKeepsOnlyItsSummary(t *testing.T) {
	outline := watchdog.Report{Cause: watchdog.OBCount, Culprits: []int{0, 70_000}, Rerun: "-gex:obcount 7"}
	whole := outline
	whole.Evidence = []string{"stays behind"}
	got := travel(t, fault.FromReport(&whole).In("copy"))
	var verdict *watchdog.Error
	if !errors.Is(got, fault.Verdict) || !errors.As(got, &verdict) || !reflect.DeepEqual(*verdict.Report, outline) {
		t.Errorf("arrived as %v, with %+v", got, verdict)
	}
}

func TestLongErrorKeepsBothEnds(t *testing.T) {
	got := travel(t, fault.New(fault.Task, "what: %s: why", strings.Repeat("€", 5000))).Text
	if !strings.HasPrefix(got, "what: €") || !strings.HasSuffix(got, "€: why") || !utf8.ValidString(got) {
		t.Errorf("arrived as %q", got)
	}
}

func TestLargestErrorFitsAFrame(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	got := travel(t, fault.FromReport(&watchdog.Report{Cause: watchdog.Cause(long), Culprits: make([]int, 10_000), Rerun: long}))
	if len(got.Text) != maxTextBytes || len(got.Report().Culprits) != maxCulprits {
		t.Errorf("%d B of text and %d culprits arrived", len(got.Text), len(got.Report().Culprits))
	}
}

// A rank passes on the errors that it receives.
func FuzzRead(f *testing.F) {
	f.Add([]byte{0})
	f.Add([]byte(AppendError(nil, fault.New(fault.GPU, "lost"))))
	f.Add([]byte(AppendError(nil, fault.FromReport(&watchdog.Report{Cause: watchdog.PeerLost, Culprits: []int{7}}))))
	f.Add([]byte(Body{byte(fault.Verdict)}.Text("", 0).Text("", 0).Text("", 0).Int32(-1)))
	f.Fuzz(func(t *testing.T, body []byte) {
		r := NewReader(body)
		if e := ReadError(&r); r.End() == nil {
			if once := travel(t, e); !reflect.DeepEqual(once, travel(t, once)) || e != nil && once.Code != e.Code {
				t.Errorf("%v changes as it is passed on", e)
			}
		}
	})
}
