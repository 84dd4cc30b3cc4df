package runtime

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	goruntime "runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// must is for set-up that cannot fail unless the product is broken.
func must[T any](v T, err error) T { return testenv.Must(v, err) }

func errorOf[T any](_ T, err error) error { return err }

func wantError(t tester, err, kind error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want an error that is %q", err, kind)
	}
	wantPhrases(t, err.Error(), phrases...)
}

func wantPhrases(t tester, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

func wantNoPhrase(t *testing.T, text, phrase string) {
	t.Helper()
	if strings.Contains(text, phrase) {
		t.Errorf("%q should not be in:\n%s", phrase, text)
	}
}

func verdictOf(t tester, err error, cause watchdog.Cause) *watchdog.Report {
	t.Helper()
	var verdict *watchdog.Error
	if !errors.As(err, &verdict) || verdict.Report.Cause != cause {
		t.Fatalf("got %v, want a verdict of %s", err, cause)
	}
	return verdict.Report
}

func wantCulprits(t *testing.T, report *watchdog.Report, culprits ...int) {
	t.Helper()
	if fmt.Sprint(report.Culprits) != fmt.Sprint(culprits) || report.Rerun != "" {
		t.Errorf("want culprits %v and no rerun advice:\n%v", culprits, report)
	}
}

func wantOneReport(t *testing.T, j *job, firstLine string) {
	t.Helper()
	synctest.Wait()
	if printed := j.stderr.String(); strings.Count(printed, "sluice watchdog:") != 1 || !strings.Contains(printed, firstLine+"\n") {
		t.Errorf("want one report that opens with %q:\n%s", firstLine, printed)
	}
}

// pending reports whether an event stays unfired for a time.
func pending(rt *Runtime, e Event, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(bg, d)
	defer cancel()
	return errors.Is(rt.Wait(ctx, e), context.DeadlineExceeded)
}

// endsSoon returns the first failure of some events, which must fire within two seconds.
func endsSoon(t *testing.T, rt *Runtime, events ...Event) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(bg, 2*time.Second)
	defer cancel()
	err := rt.Wait(ctx, events...)
	if errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("rank %d still waits: %v", rt.Rank(), err)
	}
	return err
}

// eventually waits on the real clock for something that another goroutine is sure to do.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	if !testenv.Within(30*time.Second, done) {
		t.Fatalf("%s never happened", what)
	}
}

var poolAdvice = regexp.MustCompile(`sluice: advice: rank \d+'s copies waited for an output buffer .*\n`)

// closeCleanly closes the job, and checks what it printed: one line with all the phrases, or nothing if there are none.
func (j *job) closeCleanly(phrases ...string) {
	j.t.Helper()
	check(j.t, errors.Join(j.close()...))
	printed, want := j.stderr.String(), min(len(phrases), 1)
	if j.poolIsTooSmall {
		printed = poolAdvice.ReplaceAllString(printed, "")
	}
	wantPhrases(j.t, printed, phrases...)
	if strings.Count(printed, "\n") != want || want == 0 && printed != "" {
		j.t.Errorf("want %d lines, but the job printed:\n%s", want, printed)
	}
}

func liveBytes() uint64 {
	goruntime.GC()
	var stats goruntime.MemStats
	goruntime.ReadMemStats(&stats)
	return stats.HeapAlloc + stats.StackInuse
}
