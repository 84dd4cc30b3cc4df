package main

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/format"
)

const (
	kib       = 1 << 10
	mib       = 1 << 20
	faceBytes = 256 * 256 * 8
)

// A row is one workload, which both Sluice and a baseline run. name selects it with -r, and work labels it in the
// table.
type row struct {
	name, work string
	sluice     program
	// baselines holds the baseline program at every setting that may be its fastest.
	baselines []program
	// bytes is the size of an operation, if the row is shown as a bandwidth.
	bytes int
	// If timeFactor is set, it multiplies the duration of the row's runs.
	timeFactor int
}

func table() []row {
	copies := []row{
		copyRow(tcp, 8, 64, mpiAndUCX),
		copyRow(tcp, 7200, 64, mpiAndUCX),
		copyRow(tcp, 7200, 1, mpiAndUCX),
		pingpongRow(tcp, mpiPair(tcp, "mpi_pingpong")...),
		copyRow(tcp, mib, 8, mpiAndUCX),
		copyRow(tcp, 64*mib, 1, mpiAndUCX),
		faceRow(tcp, "y"),
		faceRow(tcp, "x"),

		planned(copyRow(shm, 8, 64, func(w copyWork) []program { return w.ucx()[:1] })),
		copyRow(shm, 7200, 1, copyWork.mpi),
		pingpongRow(shm),
		copyRow(shm, mib, 8, func(w copyWork) []program { return memcpy(w.bytes, w.window, false) }),
		copyRow(shm, 64*mib, 1, func(w copyWork) []program { return memcpy(w.bytes, w.window, true) }),
		faceRow(shm, "y"),
		faceRow(shm, "x"),

		signalRow(tcp),
		signalRow(shm),
	}
	others := []row{
		tasksRow(),
		ucxTransportRow(),
		obcountRow(),

		backlogRow(),
		pendingRow(tcp),
		pendingRow(shm),
		peersRow(tcp),
		peersRow(shm),

		againstPut(copyRow(shm, 7200, 1, copyWork.mpi), "7200 1"),
		againstPut(faceRow(shm, "y"), "y"),
		againstPut(faceRow(shm, "x"), "x"),
	}
	return slices.Concat(copies, collectiveRows(tcp), collectiveRows(shm), others, bindingRows())
}

// A copyWork is a window of contiguous copies from one rank to another.
type copyWork struct {
	transport     transport
	bytes, window int
}

func (w copyWork) String() string {
	pace := "one at a time"
	if w.window > 1 {
		pace = fmt.Sprint(w.window, " in flight")
	}
	size := format.Bytes(int64(w.bytes))
	if w.bytes == 7200 {
		size = "7,200 B" // The other rows' labels write it so.
	}
	return fmt.Sprintf("%v, %s, %s", w.transport, size, pace)
}

func (w copyWork) sluice() program {
	return sluice(w.transport, 2, fmt.Sprintf("copy -size %d -window %d", w.bytes, w.window))
}

func (w copyWork) mpi() []program {
	return mpiPair(w.transport, fmt.Sprintf("mpi_copy send %d %d", w.bytes, w.window))
}

// ucx returns two baselines: UCX's puts, and then its active messages.
func (w copyWork) ucx() []program {
	args := fmt.Sprint(w.bytes, w.window)
	return []program{ucx(w.transport, "put", args), ucx(w.transport, "am", args)}
}

func mpiAndUCX(w copyWork) []program { return slices.Concat(w.mpi(), w.ucx()) }

func copyRow(t transport, bytes, window int, baselines func(copyWork) []program) row {
	w := copyWork{t, bytes, window}
	r := row{sluice: w.sluice(), baselines: baselines(w)}
	if bytes >= mib {
		r.bytes = bytes
	}
	r.name, r.work = fmt.Sprintf("%s-%s-w%d", string(t), shortSize(bytes), window), w.String()
	return r
}

// shortSize returns a size as it is written in a row's name.
func shortSize(bytes int) string {
	switch {
	case bytes%mib == 0:
		return fmt.Sprint(bytes/mib, "m")
	case bytes%kib == 0:
		return fmt.Sprint(bytes/kib, "k")
	}
	return fmt.Sprint(bytes, "b")
}

func planned(r row) row {
	r.work += ", planned once"
	r.sluice.line += " -planned"
	return r
}

// againstPut compares a row with one-sided MPI, which within one host is a plain memory copy, as in Sluice.
func againstPut(r row, what string) row {
	r.name, r.work, r.baselines = r.name+"-put", r.work+", against `MPI_Put`", mpiPut(what)
	return r
}

func pingpongRow(t transport, besideUCX ...program) row {
	r := row{
		name: string(t) + "-pingpong", work: fmt.Sprintf("%v, `pingpong`", t),
		sluice: sluice(t, 2, "pingpong"), baselines: append(besideUCX, ucx(t, "pingpong", "")),
	}
	r.sluice.read = readRate("")
	return r
}

func faceRow(t transport, axis string) row {
	runs := map[string]string{"x": "65,536 × 8 B", "y": "256 × 2 KiB"}[axis]
	return row{
		name: string(t) + "-face-" + axis, work: fmt.Sprintf("%v, face %s, %s", t, axis, runs), bytes: faceBytes,
		sluice: sluice(t, 2, "face -axis "+axis), baselines: mpiPair(t, "mpi_copy send "+axis),
	}
}

func signalRow(t transport) row {
	return row{
		name: string(t) + "-signal", work: fmt.Sprintf("%v, `signal`", t),
		sluice: sluice(t, 2, "signal"), baselines: mpiRanks([]setting{mpiOB1(t), mpiUCX(t)}, 2, "mpi_signal"),
	}
}

func tasksRow() row {
	r := row{
		name: "tasks", work: "Local empty tasks, 64 in flight",
		sluice: sluice(shm, 1, "tasks -window 64"), baselines: []program{goroutines(64)},
	}
	r.sluice.read = readRate("")
	return r
}

// ucxTransportRow measures Sluice over UCX. All its copies use one buffer, as those of ucx_perftest do.
func ucxTransportRow() row {
	r := row{
		name: "ucx-1m-w8", work: "Sluice over UCX's TCP, 1 MiB, 8 in flight, one buffer", bytes: mib,
		sluice:    sluice(tcp, 2, "copy -size 1MiB -window 8 -buffers 1 -ll:networks ucx"),
		baselines: []program{perftest("ucp_put_bw", mib, 8), perftest("ucp_am_bw", mib, 8), perftest("tag_bw", mib, 8)},
	}
	r.sluice.env, r.sluice.read = ucxOverTCP.env, readRate("ucx")
	r.sluice.line = "env LD_LIBRARY_PATH=$PREFIX/lib " + r.sluice.line
	return r
}

// selfBaseline makes one run of Sluice the baseline for another.
func selfBaseline(c program, setting string) []program {
	c.setting = setting
	return []program{c}
}

// obcountRow uses one-sided copies, so that every rank needs output buffers for every other.
func obcountRow() row {
	const args = "alltoall -copies -size 7200 -gex:obcount "
	return row{
		name: "obcount", work: "TCP, all-to-all of 7,200 B by copies, 32 ranks, `-gex:obcount 4`",
		sluice: sluice(tcp, 32, args+"4"), baselines: selfBaseline(sluice(tcp, 32, args+"256"), "obcount-256"),
	}
}

// backlogRow compares the speed of copies while many others are pending with their speed while few are. It runs for
// longer, because the garbage collector and the watchdog spend the first second on the pending copies.
func backlogRow() row {
	const args = "copy -size 8 -window 64 -ll:inflight 2097152 -backlog "
	return row{
		name: "tcp-backlog", work: "TCP, 8 B, 64 in flight, while 1,000,000 others wait", timeFactor: 7,
		sluice: sluice(tcp, 2, args+"1000000"), baselines: selfBaseline(sluice(tcp, 2, args+"1000"), "1000-waiting"),
	}
}

// pendingRow makes each window wait for an event, so that all its copies are pending at once. Sluice and the baseline
// use the same 1,000 buffers.
func pendingRow(t transport) row {
	const args = "copy -size 8 -buffers 1000 -held -ll:inflight 2097152 -window "
	return row{
		name: string(t) + "-pending", work: fmt.Sprintf("%v, 8 B, 1,000,000 released at once", t),
		sluice: sluice(t, 2, args+"1000000"), baselines: selfBaseline(sluice(t, 2, args+"1000"), "1000-at-once"),
	}
}

// peersRow counts the copies per second of the sender's CPU time. Wall-clock time would measure how long 64 receivers
// wait for the machine's CPUs.
func peersRow(t transport) row {
	fanout := func(peers int) program {
		c := sluice(t, peers+1, "fanout -size 8 -window 64")
		c.read = readCPURate(t.path())
		return c
	}
	return row{
		name: string(t) + "-peers", work: fmt.Sprintf("%v, 8 B to each of 64 peers, by the sender's CPU time", t),
		sluice: fanout(64), baselines: selfBaseline(fanout(2), "2-peers"),
	}
}
