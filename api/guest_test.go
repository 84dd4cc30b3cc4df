package api

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
)

// expvar and pprof publish the command line on the default mux, and Badger imports expvar.
var publishers = []string{"expvar", "net/http/pprof", "github.com/dgraph-io/badger", "github.com/prometheus/client_golang"}

func publishersIn(t *testing.T, packages ...string) []string {
	return slices.DeleteFunc(goList(t, append([]string{"-deps"}, packages...)...), func(path string) bool {
		return !slices.ContainsFunc(publishers, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
	})
}

func TestTheLibraryImportsNothingThatPublishesTheProcess(t *testing.T) {
	if found := publishersIn(t, "./runtime", "./runtime/runtimetest", "./dma", "./gpu", "./netbuf", "./watchdog"); len(found) > 0 {
		t.Errorf("the library imports %v", found)
	}
	if found := publishersIn(t, "./cmd/sluice"); !slices.Contains(found, "expvar") {
		t.Errorf("the search finds only %v in the command, which has Badger and Prometheus", found)
	}
}

// This test's binary imports runtime. Importing gRPC registers the last two pages.
func TestTheDefaultMuxShowsNothingOfTheProcess(t *testing.T) {
	for _, page := range []string{"/debug/vars", "/debug/pprof/cmdline", "/debug/requests", "/debug/events"} {
		request, answer := httptest.NewRequest(http.MethodGet, page, nil), httptest.NewRecorder()
		request.RemoteAddr = "127.0.0.1:1"
		http.DefaultServeMux.ServeHTTP(answer, request)
		if strings.Contains(answer.Body.String(), os.Args[0]) {
			t.Errorf("%s shows the command line", page)
		}
	}
}
