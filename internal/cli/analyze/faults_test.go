package analyze

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/observe/logging"
	"github.com/sluice/sluice/watchdog"
)

func TestFatalLineIsShownInPlaceOfTheAdvice(t *testing.T) {
	const origin = "[7 - 7f00]    9.500000 "
	for _, c := range []struct {
		header, text string
		kind         watchdog.Cause
	}{
		{origin + "{6}{xplan}: ", "no path from memory 1e00000000000001", Fatal},
		{origin + "{6}{some.library}: ", "giving up", Fatal},
		{origin + "{5}{runtime}: ", "[error 39] LEGION ERROR: the color is not in the partition", Fatal},
		{origin + "{5}{gpu}: ", "cuda_module.cc(12):cuMemAlloc(&p, n) = 2(CUDA_ERROR_OUT_OF_MEMORY): out of memory", Fatal},
		{origin + "{6}{gpu}: ", "CUDA error reported on GPU 2: device-side assert triggered (CUDA_ERROR_ASSERT)", watchdog.GPUError},
		{"", "CU: cuStreamSynchronize(s) = 700 (CUDA_ERROR_ILLEGAL_ADDRESS)", watchdog.GPUError},
		{"", "CU: cuModuleLoad(&m, f) = 209 (CUDA_ERROR_NO_BINARY_FOR_GPU)", Fatal},
		{"", "solver.cu:80: cudaErrorMemoryAllocation", Fatal},
		{"", "n12:881:902 [0] NCCL WARN Cuda failure 'invalid argument'", Fatal},
		{"", "*** FATAL ERROR (proc 7): in gasnetc_attach() at gasnet_core.c:10: cannot register the segment", Fatal},
		{"7: ", "*** Caught a fatal signal (proc 7): SIGBUS(7)", Fatal},
		{"", "Signal 11 received by node 7, process 881 (thread 7f00) - obtaining backtrace", Fatal},
		{"", "Legion process received signal 6: Aborted", Fatal},
		{"", "app: /src/realm/channel.cc:40: void Realm::f(): Assertion `n > 0' failed.", Fatal},
		{"", "[1700000000.000001] [n12:881:0]   mpool.c:20   UCX  ERROR cannot grow the pool", Fatal},
		{"", "[n12:881:0:902] rc_verbs_iface.c:87   send completion with error: remote access error", Fatal},
		{"", "[n12:881:a:903]  ucp_ep.inl:31   Fatal: no lane", Fatal},
		{"[1,7]<stderr>:", "[n12:881  :0:881] Caught signal 11 (Segmentation fault: address not mapped to object at address 0x8)", Fatal},
		{"", "terminate called after throwing an instance of 'std::bad_alloc'", Fatal},
		{"", "srun: error: n12: task 7: Aborted (core dumped)", Fatal},
	} {
		r := analyzed(t, frozenLog+c.header+c.text+"\n")
		checkFrozen(t, r)
		checkContains(t, r, c.text)
		if len(r.Faults) != 1 || r.Faults[0].Kind != c.kind || r.Advice != nil {
			t.Errorf("%q gave %+v and the advice %+v", c.text, r.Faults, r.Advice)
		}
	}
}

func TestHarmlessLinesDoNotSuppressTheAdvice(t *testing.T) {
	for _, line := range []string{
		"*** Caught a signal (proc 3): SIGTERM(15)",
		"Signal 2 received by node 3, process 881 (thread 7f00) - obtaining backtrace",
		"Legion process received signal 2: Interrupt",
		"mpirun noticed that process rank 3 with PID 0 on node n12 exited on signal 9 (Killed).",
		"slurmstepd: error: *** STEP 12.0 ON n12 CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***",
		"*** WARNING (proc 0): the job uses only one of two adapters",
		"[1700000000.000001] [n12:881:0]   parser.c:20   UCX  WARN  unused environment variable: UCX_DIR",
		"[3 - 7f00]    0.1 {4}{gpu}: peer access is off: CUDA_ERROR_PEER_ACCESS_UNSUPPORTED",
		"cuEventQuery: CUDA_ERROR_NOT_READY",
		"last CUDA error: no error",
		"step 12: relative error 1e-9, no fatal residual, 40 assertions passed",
	} {
		if r := analyzed(t, frozenLog+line+"\n"); len(r.Faults) > 0 || r.Advice == nil {
			t.Errorf("%q gave %+v and the advice %+v", line, r.Faults, r.Advice)
		}
	}
}

func TestErrorThatRealmMaySurviveIsOnlyNoted(t *testing.T) {
	r := analyzed(t, "[3 - 7f00]    0.0 {5}{module_config}: a module found no resources\n"+frozenLog)
	checkContains(t, r, "1 error that Realm may have survived, the first at log:1: a module found no resources", "-gex:obcount 90")
}

func TestRootCauseIsQuotedAmongManyFatalLines(t *testing.T) {
	var log strings.Builder
	for rank := range 100 {
		fmt.Fprintf(&log, "*** FATAL ERROR (proc %d): lost the connection to node%d at 0x%x\n", rank+1, rank, rank*4096)
	}
	log.WriteString("[0 - 7f00]    9.5 {6}{inst}: the instance is gone\n")
	r := analyzed(t, log.String())
	checkContains(t, r, "101 lines from ranks 0-100", "Also, at log:101:\n  the instance is gone")
	if others := r.Faults[0].Others; len(others) != 1 {
		t.Errorf("want one other wording, got %q", others)
	}

	for n := range maxOthers + 1 {
		fmt.Fprintf(&log, "*** FATAL ERROR: %s\n", strings.Repeat("x", n+1))
	}
	checkContains(t, analyzed(t, log.String()), "Not shown: 2 lines")
}

func TestFatalLineWithinATornRecord(t *testing.T) {
	record := grep(" completed ", sample{rank: 2, number: 9}.through(completed))
	r := analyzed(t, frozenLog+record[:len(record)-40]+"*** FATAL ERROR (proc 6): out of segments\n")
	checkContains(t, r, "from rank 6", "out of segments")
	if r.Advice != nil {
		t.Errorf("got the advice %+v", r.Advice)
	}
}

func TestDroppedLinesAreNoted(t *testing.T) {
	log := sluiceLog + "[1 - 40]    1.0 {4}{runtime}: " + logging.DroppedMessage + " lines=30\n" +
		"sluice: warning: rank 0 " + logging.DroppedMessage + ": lines=12\n"
	checkContains(t, analyzed(t, log), "Sluice dropped 42 lines")
}

const (
	outOfBuffersHeader = "[20 - 7fab12cd0014]    0.500000 {6}{gexobmgr}: "
	outOfBuffersText   = "Detected inevitable hang because there are not enough object buffers for GASNet to service all endpoints " +
		"on node 20. This node was configured with the option -gex:obcount to have 200 but at least one more is necessary.\n"
)

func TestRealmsOutOfBuffersMessageGivesAdvice(t *testing.T) {
	cutAfter := func(part string) string {
		return outOfBuffersHeader + outOfBuffersText[:strings.Index(outOfBuffersText, part)+len(part)] + "\n"
	}
	// For 21 ranks, the formula gives 84 without GPUs, and Realm's default is 64.
	for name, c := range map[string]struct {
		log              string
		exceeds, obcount int
	}{
		"alone":                {outOfBuffersHeader + outOfBuffersText, 200, 400},
		"without its header":   {outOfBuffersText, 200, 400},
		"after stuck copies":   {frozenLog + outOfBuffersHeader + outOfBuffersText, 200, 400},
		"before a failed link": {outOfBuffersHeader + outOfBuffersText + "7: transport retry counter exceeded\n", 200, 400},
		"cut within the rank":  {cutAfter("node 2"), 64, 84},
		"cut within the count": {cutAfter("have 200"), 64, 84},
		"with an absurd count": {outOfBuffersHeader + strings.Replace(outOfBuffersText, "200", "999999999999999999", 1), 64, 84},
	} {
		t.Run(name, func(t *testing.T) {
			r := analyzed(t, c.log)
			checkContains(t, r, "Fault obcount: ", "Realm's log says that Realm ran out", "-gex:bindcuda 0")
			if a := r.Advice; a == nil || a.Ranks != 21 || a.Exceeds != c.exceeds || a.Obcount != c.obcount {
				t.Fatalf("got %+v; want %d buffers in place of %d, for 21 ranks", a, c.obcount, c.exceeds)
			}
			if f := r.Faults[0]; f.Kind != watchdog.OBCount || !slices.Equal(f.Ranks, []int{20}) || strings.Contains(r.Text(0), "likely") {
				t.Errorf("want it proved of rank 20; got:\n%s", r.Text(0))
			}
		})
	}
}
