package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A command holds the flags and the help text of one subcommand.
type command struct {
	*flag.FlagSet
	// The help prints intro before the list of flags, and outro after it.
	intro, outro string
}

func newCommand(name, intro string) *command {
	c := &command{FlagSet: flag.NewFlagSet("sluice "+name, flag.ContinueOnError), intro: intro}
	c.SetOutput(io.Discard)
	return c
}

func (c *command) parse(args []string) error {
	err := c.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Println(c.intro)
		c.SetOutput(os.Stdout)
		c.PrintDefaults()
		fmt.Print(c.outro)
		return err
	}
	if err != nil {
		return usageError("%s; see %s -h", c.explain(err), c.Name())
	}
	return nil
}

// explain returns the text of a flag error. For a bad number or duration, the flag package says only "parse error", so
// explain replaces that with the expected form.
func (c *command) explain(err error) string {
	text := err.Error()
	c.VisitAll(func(f *flag.Flag) {
		head, isBad := strings.CutSuffix(text, "-"+f.Name+": parse error")
		getter, isTyped := f.Value.(flag.Getter)
		if !isBad || !isTyped {
			return
		}
		switch getter.Get().(type) {
		case int:
			text = head + "-" + f.Name + ": use a whole number"
		case time.Duration:
			text = head + "-" + f.Name + ": use a number and a unit, such as 1s or 250ms"
		}
	})
	return text
}

// given reports whether the command line sets a flag.
func (c *command) given(name string) (given bool) {
	c.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	return given
}

// parseAmongFiles parses flags that may come before, between or after the other arguments, and returns those arguments.
func parseAmongFiles(c *command, args []string) (files []string, err error) {
	var literal []string
	if i := slices.Index(args, "--"); i >= 0 {
		args, literal = args[:i], args[i+1:]
	}
	for {
		if err := c.parse(args); err != nil {
			return nil, err
		}
		if c.NArg() == 0 {
			return append(files, literal...), nil
		}
		files, args = append(files, c.Arg(0)), c.Args()[1:]
	}
}

func printJSON[T any](v T) error { return json.NewEncoder(os.Stdout).Encode(v) }

func printIndented[T any](v T) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(v)
}

func isTerminal(f *os.File) bool {
	_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
	return err == nil
}
