package stacks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// text is a goroutine as a dump shows it. A function that starts with a slash is Sluice's.
func text(number, parent int, status string, functions ...string) string {
	lines := []string{fmt.Sprintf("goroutine %d [%s]:", number, status)}
	for _, function := range functions {
		if own, ours := strings.CutPrefix(function, "/"); ours {
			function = module + own
		}
		lines = append(lines, function+"()", "\ta.go:1")
	}
	if parent > 0 {
		lines = append(lines, fmt.Sprint("created by f in goroutine ", parent), "\ta.go:2")
	}
	return strings.Join(lines, "\n")
}

func TestCountSeesOnlyTheApplication(t *testing.T) {
	const block, execute, work = "/internal/core/ops.(*wait).block", "/internal/task.(*run).execute", "/internal/task.(*Engine).work"
	caller := text(2, 1, "running", "/internal/watchdog/monitor.(*Monitor).answer.func2", "sync.(*WaitGroup).Go.func1")
	main := text(1, 0, "select", block, "main.main")
	task := text(3, 2, "select", block, "main.solve", execute, work)
	for name, c := range map[string]struct {
		others []string
		want   snapshot.Goroutines
	}{
		"waits":                 {[]string{main, task}, snapshot.Goroutines{All: 2}},
		"no main":               {[]string{task}, snapshot.Goroutines{All: 1, Unseen: true}},
		"an idle worker":        {[]string{main, text(4, 2, "chan receive", work)}, snapshot.Goroutines{All: 1}},
		"a task that computes":  {[]string{main, text(4, 2, "runnable", "main.solve", execute, work)}, snapshot.Goroutines{All: 2, Running: 1, FreeInTasks: 1}},
		"a task's helper":       {[]string{main, task, text(4, 3, "sleep", "time.Sleep", "main.help")}, snapshot.Goroutines{All: 3, FreeInTasks: 1}},
		"an orphan":             {[]string{main, text(4, 9, "sleep", "time.Sleep", "main.help")}, snapshot.Goroutines{All: 2, FreeInTasks: 1}},
		"a server":              {[]string{main, text(4, 1, "IO wait", "net/http.(*Server).Serve")}, snapshot.Goroutines{All: 2}},
		"a wait for goroutines": {[]string{text(1, 0, "sync.WaitGroup.Wait", "sync.(*WaitGroup).Wait", "main.main")}, snapshot.Goroutines{All: 1, Joining: 1}},
		"a workload of ours":    {[]string{main, text(4, 1, "sleep", "time.Sleep", "/internal/cli/bench.slow")}, snapshot.Goroutines{All: 2}},
		"another bubble":        {[]string{main, text(4, 1, "sleep, synctest bubble 2", "time.Sleep", "main.other")}, snapshot.Goroutines{All: 1}},
		"libraries' own": {[]string{
			main, text(4, 1, "syscall", "os/signal.signal_recv", "os/signal.loop"), text(5, 1, "select", "net/http.(*persistConn).writeLoop"),
			text(6, 1, "select", "go.opentelemetry.io/otel/sdk/trace.(*batchSpanProcessor).processQueue"),
		}, snapshot.Goroutines{All: 1}},
		"a library's, for us": {[]string{
			main, text(6, 5, "IO wait", "net/http.(*connReader).backgroundRead"), text(5, 4, "IO wait", "net/http.(*conn).serve"),
			text(4, 1, "IO wait", "net/http.(*Server).Serve", "/internal/observe/telemetry.serve"),
		}, snapshot.Goroutines{All: 1}},
		"our timer's, yet to run":    {[]string{main, text(4, 0, "runnable", "/internal/core/ops.(*Core).pace-fm", "runtime.goexit")}, snapshot.Goroutines{All: 1}},
		"ours, only just starting":   {[]string{main, text(4, 2, "runnable", "sync.(*WaitGroup).Go.func1")}, snapshot.Goroutines{All: 1}},
		"theirs, only just starting": {[]string{main, text(4, 1, "runnable", "sync.(*WaitGroup).Go.func1")}, snapshot.Goroutines{All: 2, Running: 1}},
	} {
		if got := count(parse(caller + "\n\n" + strings.Join(c.others, "\n\n"))); *got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, *got, c.want)
		}
	}
}
