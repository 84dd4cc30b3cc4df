package pmi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"golang.org/x/sys/unix"
)

// launcher is a fake that replies to each request with the next of answers, and calls silent when it has no
// more. runtime/internal/clustertest tests the real launchers.
func launcher(t *testing.T, silent func(), answers ...string) (descriptor string) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	testenv.Check(t, err)
	own := os.NewFile(uintptr(fds[0]), "launcher")
	t.Cleanup(func() {
		_, _ = own.Close(), unix.Close(fds[1])
		used.Delete(fds[1])
	})
	go func() {
		requests := bufio.NewScanner(own)
		for ; requests.Scan() && len(answers) > 0; answers = answers[1:] {
			fmt.Fprintln(own, answers[0])
		}
		silent()
	}()
	return strconv.Itoa(fds[1])
}

func TestAnswers(t *testing.T) {
	const initReplies = "cmd=response_to_init rc=0|kvsname=k cmd=my_kvsname"
	for script, want := range map[string]string{
		initReplies + "|cmd=barrier_out|value=a,[::1]:2 cmd=get_result":   "a,[::1]:2 <nil>",
		initReplies + "|cmd=barrier_out|cmd=get_result rc=-1 msg=unknown": "cmd=get: the launcher answered rc=-1 unknown",
		initReplies + "|cmd=other":                                        "cmd=barrier_in: the launcher answered cmd=other",
		initReplies + "|" + strings.Repeat("x", 5000):                     "buffer full",
		initReplies:                  "some rank has not called Init",
		"cmd=response_to_init rc=-1": "PMI-1 serves one program in each rank",
	} {
		ctx, cancel := context.WithCancel(t.Context())
		var message string
		c, err := Open(ctx, launcher(t, cancel, strings.Split(script, "|")...), 1, false)
		if err == nil {
			message, err = c.Broadcast(ctx, "")
			_ = c.socket.close()
		}
		if got := fmt.Sprint(message, " ", err); !strings.Contains(got, want) || script == initReplies && !errors.Is(err, context.Canceled) {
			t.Errorf("%.80s: got %q, want %q", script, got, want)
		}
	}
}

func TestSecretStaysOutOfErrorsAndASecondJobIsRefused(t *testing.T) {
	descriptor := launcher(t, func() {}, "cmd=response_to_init", "cmd=my_kvsname kvsname=k", "cmd=put_result rc=1")
	c, err := Open(t.Context(), descriptor, 0, false)
	testenv.Check(t, err)
	if _, err := c.Broadcast(t.Context(), "hush"); err == nil || strings.Contains(err.Error(), "hush") {
		t.Errorf("Broadcast: %v", err)
	}
	if _, err := Open(t.Context(), descriptor, 0, false); err == nil || !strings.Contains(err.Error(), "one job in a process") {
		t.Errorf("a second Open: %v", err)
	}
}
