package ledger

import "testing"

//go:noinline
func bothSites[T any]() (quick, slow string) { return QuickCaller().String(), Caller().String() }

func inlinedCall() (quick, slow string) { return bothSites[int]() }

func TestQuickCallerAgreesWithCaller(t *testing.T) {
	for _, call := range []func() (string, string){
		func() (string, string) { return bothSites[string]() },
		func() (string, string) {
			quick, slow := inlinedCall()
			return quick, slow
		},
	} {
		if quick, slow := call(); quick != slow || quick == "" {
			t.Errorf("got %q, want %q", quick, slow)
		}
	}
}
