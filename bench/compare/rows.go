package main

import (
	"fmt"
	"slices"
)

const (
	kib       = 1 << 10
	mib       = 1 << 20
	faceBytes = 256 * 256 * 8
)

// A row is one kind of work, done by Sluice and by the peers that it is held against.
type row struct {
	name, work string
	sluice     contender
	// peers has every setting that may be the best.
	peers []contender
	// target is the least ratio of speeds that Sluice aims for, or 0 for a row that only informs.
	target float64
	// bytes is the size of an operation, if the row is shown as a bandwidth.
	bytes int
	// longer, if set, multiplies the time of its runs.
	longer int
}

func table() []row {
	return []row{
		copyRow(tcp, 8, 64, 15, eitherPeer),
		copyRow(tcp, 7200, 64, 2.5, eitherPeer),
		copyRow(tcp, 7200, 1, 0.9, eitherPeer),
		pingpongRow(tcp, 0.9, mpiPair(tcp, "mpi_pingpong")...),
		copyRow(tcp, mib, 8, 1, eitherPeer),
		copyRow(tcp, 64*mib, 1, 1, eitherPeer),
		faceRow(tcp, "y", 1.1),
		faceRow(tcp, "x", 1.1),

		planned(copyRow(shm, 8, 64, 0.7, func(w copyWork) []contender { return w.ucx()[:1] })),
		copyRow(shm, 7200, 1, 3, copyWork.mpi),
		pingpongRow(shm, 0.33),
		copyRow(shm, mib, 8, 0.95, func(w copyWork) []contender { return memcpy(w.bytes, w.window, false) }),
		copyRow(shm, 64*mib, 1, 0.9, func(w copyWork) []contender { return memcpy(w.bytes, w.window, true) }),
		faceRow(shm, "y", 2),
		faceRow(shm, "x", 1.2),

		alltoallRow(tcp),
		alltoallRow(shm),
		tasksRow(),
		ucxTransportRow(),
		obcountRow(),

		backlogRow(),
		pendingRow(tcp),
		pendingRow(shm),
		peersRow(tcp),
		peersRow(shm),

		againstPut(copyRow(shm, 7200, 1, 0, copyWork.mpi), "7200 1"),
		againstPut(faceRow(shm, "y", 0), "y"),
		againstPut(faceRow(shm, "x", 0), "x"),
	}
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
	return fmt.Sprintf("%v, %s, %s", w.transport, formatSize(w.bytes), pace)
}

func (w copyWork) sluice() contender {
	return sluice(w.transport, 2, fmt.Sprintf("copy -size %d -window %d", w.bytes, w.window))
}

func (w copyWork) mpi() []contender {
	return mpiPair(w.transport, fmt.Sprintf("mpi_copy send %d %d", w.bytes, w.window))
}

// ucx has puts, and then active messages.
func (w copyWork) ucx() []contender {
	args := fmt.Sprint(w.bytes, w.window)
	return []contender{ucx(w.transport, "put", args), ucx(w.transport, "am", args)}
}

func eitherPeer(w copyWork) []contender { return slices.Concat(w.mpi(), w.ucx()) }

func copyRow(t transport, bytes, window int, target float64, peers func(copyWork) []contender) row {
	w := copyWork{t, bytes, window}
	r := row{sluice: w.sluice(), peers: peers(w), target: target}
	size := fmt.Sprint(bytes, "b")
	if bytes >= mib {
		size, r.bytes = fmt.Sprint(bytes/mib, "m"), bytes
	}
	r.name, r.work = fmt.Sprintf("%s-%s-w%d", string(t), size, window), w.String()
	return r
}

func planned(r row) row {
	r.work += ", planned once"
	r.sluice.line += " -planned"
	return r
}

// againstPut holds a row against one-sided MPI, which on one machine is a bare copy too.
func againstPut(r row, what string) row {
	r.name, r.work, r.peers = r.name+"-put", r.work+", against `MPI_Put`", mpiPut(what)
	return r
}

func pingpongRow(t transport, target float64, besideUCX ...contender) row {
	r := row{
		name: string(t) + "-pingpong", work: fmt.Sprintf("%v, `pingpong`", t), target: target,
		sluice: sluice(t, 2, "pingpong"), peers: append(besideUCX, ucx(t, "pingpong", "")),
	}
	r.sluice.read = readRate("")
	return r
}

func faceRow(t transport, axis string, target float64) row {
	runs := map[string]string{"x": "65,536 × 8 B", "y": "256 × 2 KiB"}[axis]
	return row{
		name: string(t) + "-face-" + axis, work: fmt.Sprintf("%v, face %s, %s", t, axis, runs), target: target, bytes: faceBytes,
		sluice: sluice(t, 2, "face -axis "+axis), peers: mpiPair(t, "mpi_copy send "+axis),
	}
}

func alltoallRow(t transport) row {
	return row{
		name: string(t) + "-alltoall", work: fmt.Sprintf("%v, all-to-all of 7,200 B, 8 ranks", t), target: 1,
		sluice: sluice(t, 8, "alltoall -size 7200"), peers: mpiAlltoall(t, 8, 7200),
	}
}

func tasksRow() row {
	r := row{
		name: "tasks", work: "Local empty tasks, 64 in flight", target: 0.7,
		sluice: sluice(shm, 1, "tasks -window 64"), peers: []contender{goroutines(64)},
	}
	r.sluice.read = readRate("")
	return r
}

// ucxTransportRow has every copy use one buffer, as ucx_perftest does.
func ucxTransportRow() row {
	r := row{
		name: "ucx-1m-w8", work: "Sluice over UCX's TCP, 1 MiB, 8 in flight, one buffer", target: 0.9, bytes: mib,
		sluice: sluice(tcp, 2, "copy -size 1MiB -window 8 -buffers 1 -ll:networks ucx"),
		peers:  []contender{perftest("ucp_put_bw", mib, 8), perftest("ucp_am_bw", mib, 8), perftest("tag_bw", mib, 8)},
	}
	r.sluice.env, r.sluice.read = ucxOverTCP.env, readRate("ucx")
	r.sluice.line = "env LD_LIBRARY_PATH=$PREFIX/lib " + r.sluice.line
	return r
}

// ourselves makes a run of Sluice the peer of another.
func ourselves(c contender, setting string) []contender {
	c.setting = setting
	return []contender{c}
}

func obcountRow() row {
	const args = "alltoall -size 7200 -gex:obcount "
	return row{
		name: "obcount", work: "TCP, all-to-all of 7,200 B, 32 ranks, `-gex:obcount 4`", target: 0.8,
		sluice: sluice(tcp, 32, args+"4"), peers: ourselves(sluice(tcp, 32, args+"256"), "obcount-256"),
	}
}

// flat is the least ratio at which a cost counts as not growing.
const flat = 0.8

// backlogRow has the same copies pass a small and a large number that are waiting. It runs
// for longer, since the collector and the watchdog spend the first second on the newcomers.
func backlogRow() row {
	const args = "copy -size 8 -window 64 -ll:inflight 2097152 -backlog "
	return row{
		name: "tcp-backlog", work: "TCP, 8 B, 64 in flight, while 1,000,000 others wait", target: flat, longer: 7,
		sluice: sluice(tcp, 2, args+"1000000"), peers: ourselves(sluice(tcp, 2, args+"1000"), "1000-waiting"),
	}
}

// pendingRow holds each window behind an event, so that all of it is pending at once.
// Both sides touch the same 1,000 buffers.
func pendingRow(t transport) row {
	const args = "copy -size 8 -buffers 1000 -held -ll:inflight 2097152 -window "
	return row{
		name: string(t) + "-pending", work: fmt.Sprintf("%v, 8 B, 1,000,000 released at once", t), target: flat,
		sluice: sluice(t, 2, args+"1000000"), peers: ourselves(sluice(t, 2, args+"1000"), "1000-at-once"),
	}
}

// peersRow counts copies for each second of the sender's CPU time, since by the clock it
// would measure how long 64 receivers queue for the machine's CPUs.
func peersRow(t transport) row {
	fanout := func(peers int) contender {
		c := sluice(t, peers+1, "fanout -size 8 -window 64")
		c.read = readCPURate(t.path())
		return c
	}
	return row{
		name: string(t) + "-peers", work: fmt.Sprintf("%v, 8 B to each of 64 peers, by the sender's CPU time", t), target: flat,
		sluice: fanout(64), peers: ourselves(fanout(2), "2-peers"),
	}
}
