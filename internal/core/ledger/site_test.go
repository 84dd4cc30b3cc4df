package ledger

import (
	"fmt"
	goruntime "runtime"
	"testing"
)

type api struct{}

func (api) inlined() Site { return Caller() }

//go:noinline
func (api) called() Site { return Caller() }

func generic[T any]() Site { return Caller() }

func here() string {
	_, file, line, _ := goruntime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line)
}

func TestCallerFindsEachSiteAgainThroughInliningAndWrappers(t *testing.T) {
	want := func(got Site, site string) {
		t.Helper()
		if got.String() != site {
			t.Errorf("got the site %v, want %s", got, site)
		}
	}
	var boxed interface{ called() Site } = &api{}
	for _, method := range []func() Site{api{}.called, api{}.called, boxed.called, boxed.called, generic[int], generic[int]} {
		want(api{}.inlined(), here())
		want(api{}.inlined(), here())
		want(api{}.called(), here())
		want(api{}.called(), here())
		want(generic[string](), here())
		want(method(), here())
		want(method(), here())
	}
}
