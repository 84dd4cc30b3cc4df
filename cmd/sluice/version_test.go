package main

import (
	"runtime/debug"
	"testing"
)

func TestVersion(t *testing.T) {
	b := decode[build](t, sluice(t, "version -json").succeeds())
	for _, line := range []string{"version", "--version"} {
		if got := sluice(t, line).succeeds(); got != b.String()+"\n" {
			t.Errorf("sluice %s printed %q, but its JSON is %+v", line, got, b)
		}
	}
	tagged := debug.BuildInfo{Main: debug.Module{Version: "v1.2.3"}, Settings: []debug.BuildSetting{{Key: "CGO_ENABLED", Value: "1"}}}
	find(t, describeBuild(&tagged).String(), `^sluice v1\.2\.3 linux/\w+, journal format 2, built by go\S+ with cgo$`)
	find(t, describeBuild(&debug.BuildInfo{}).String(), `^sluice \(devel\) .* without cgo, so without GPUs`)
}
