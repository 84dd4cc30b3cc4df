package main

import (
	"encoding/json"
	"os"

	"golang.org/x/sys/unix"
)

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
