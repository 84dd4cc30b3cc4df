package ledger

import (
	"fmt"
	goruntime "runtime"
	"testing"
	"unsafe"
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

func TestSitesOfOtherLanguagesAreBounded(t *testing.T) {
	t.Cleanup(func() { namedSites.byLine, namedSites.texts = nil, nil })
	file := []byte("train.py")
	first := SiteAt(unsafe.String(&file[0], len(file)), 7)
	clear(file)
	if again := SiteAt("train.py", 7); again != first || first.String() != "train.py:7" {
		t.Errorf("got %q and then %q", first, again)
	}
	for line := range maxNamedSites - 1 {
		if site := SiteAt("generated", line); site.String() != fmt.Sprint("generated:", line) {
			t.Fatalf("line %d is %q", line, site)
		}
	}
	if beyond := SiteAt("train.py", 8); beyond != 0 || SiteAt("train.py", 7) != first {
		t.Errorf("a site beyond the limit is %q", beyond)
	}
}
