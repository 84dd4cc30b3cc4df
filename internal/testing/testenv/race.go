//go:build race

package testenv

// Race says whether the race detector is on. It makes a program several times
// slower and larger.
const Race = true
