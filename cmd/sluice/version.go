package main

import (
	"cmp"
	"fmt"
	goruntime "runtime"
	"runtime/debug"
	"slices"

	"github.com/sluice/sluice/internal/observe/journal"
)

const versionHelp = `usage: sluice version [-json]

This command prints the version of Sluice, the version of Go that built it, and the format
of the journals that it writes. It also says whether the build has cgo, which GPUs, UCX and
PMIx need. "sluice doctor" shows which of those this host has.

  sluice version -json
`

// A build describes this binary. Most of it is recorded by the go command.
type build struct {
	// Version is the module's version: a tag, a pseudo-version that names the commit, or "(devel)".
	Version       string `json:"version"`
	Go            string `json:"go"`
	Platform      string `json:"platform"`
	Cgo           bool   `json:"cgo"`
	JournalFormat int    `json:"journal_format"`
}

func versionCommand(args []string) error {
	c := newCommand("version", versionHelp)
	asJSON := c.Bool("json", false, "print JSON")
	if err := c.parse(args); err != nil {
		return err
	}
	if c.NArg() > 0 {
		return usageError("unexpected argument %q; see sluice version -h", c.Arg(0))
	}
	info, _ := debug.ReadBuildInfo()
	b := describeBuild(cmp.Or(info, &debug.BuildInfo{}))
	if *asJSON {
		return printJSON(b)
	}
	_, err := fmt.Println(b)
	return err
}

func describeBuild(info *debug.BuildInfo) build {
	return build{
		Version: cmp.Or(info.Main.Version, "(devel)"), Go: goruntime.Version(), Platform: goruntime.GOOS + "/" + goruntime.GOARCH,
		Cgo: slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}), JournalFormat: journal.Format,
	}
}

func (b build) String() string {
	cgo := "with cgo"
	if !b.Cgo {
		cgo = "without cgo, so without GPUs, UCX and PMIx"
	}
	return fmt.Sprintf("sluice %s %s, journal format %d, built by %s %s", b.Version, b.Platform, b.JournalFormat, b.Go, cgo)
}
