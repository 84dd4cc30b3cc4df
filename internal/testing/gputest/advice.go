package gputest

import "regexp"

var advice = regexp.MustCompile(`(?m)^sluice: advice: .* -gex:obcount .*\n`)

// WithoutAdvice returns what a job has said, less the advice for a larger pool. One that is
// given too few buffers for its GPUs earns that on any machine slow enough to keep it busy
// for two seconds.
func WithoutAdvice(said string) string { return advice.ReplaceAllString(said, "") }
