package main

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/format"
)

// collectiveRows returns the rows of the collectives over one transport.
func collectiveRows(t transport) (rows []row) {
	for _, w := range []collectiveWork{
		{name: "allreduce", label: "all-reduce", bytes: 64 * mib, settings: largeAllreduceSettings(t)},
		{name: "allreduce", label: "all-reduce", bytes: 64 * mib, settings: largeAllreduceSettings(t), attached: true},
		{name: "allreduce", label: "all-reduce", bytes: 64 * kib, settings: mediumAllreduceSettings(t)},
		{name: "allreduce", label: "all-reduce", bytes: 8, settings: smallAllreduceSettings(t)},
		{name: "broadcast", label: "broadcast", bytes: 64 * mib, settings: broadcastSettings(t)},
	} {
		rows = append(rows, w.row(t, 2), w.row(t, 4))
	}
	return append(rows, row{
		name: string(t) + "-alltoall", work: fmt.Sprintf("%v, all-to-all of 7,200 B, 8 ranks", t),
		sluice: sluice(t, 8, "alltoall -size 7200"), baselines: mpiRanks(alltoallSettings(t), 8, "mpi_alltoall 7200"),
	})
}

// A collectiveWork is a collective on float32. name is that of Sluice's benchmark, and of the baseline after "mpi_".
type collectiveWork struct {
	name, label string
	bytes       int
	attached    bool
	settings    []setting
}

func (w collectiveWork) row(t transport, ranks int) row {
	r := row{
		name:      fmt.Sprintf("%s-%s-%s", string(t), w.name, shortSize(w.bytes)),
		work:      fmt.Sprintf("%v, %s of %s", t, w.label, format.Bytes(int64(w.bytes))),
		sluice:    sluice(t, ranks, fmt.Sprintf("%s -size %d", w.name, w.bytes)),
		baselines: mpiRanks(w.settings, ranks, fmt.Sprintf("mpi_%s %d", w.name, w.bytes)),
	}
	if w.bytes >= mib {
		r.bytes = w.bytes
	}
	if w.attached {
		r.name += "-attached"
		r.work += " in attached memory"
		r.sluice.line += " -mem attached"
		r.sluice.read = readRate(string(t)) // Attached memory cannot be mapped, so its path is the transport.
	}
	r.name += fmt.Sprint("-n", ranks)
	r.work += fmt.Sprintf(", %d ranks", ranks)
	return r
}

// The lists below hold the settings that were the fastest, or nearly so, on 2 or on 4 ranks in a search of those that
// docs/performance.md names.

func largeAllreduceSettings(t transport) []setting {
	ucx := mpiUCX(t)
	if t == shm {
		ucx = mpiUCXWithCMA()
	}
	return withHugePages(
		mpiOB1(t).tuned("-ring-256k", "allreduce", "segmented_ring", 256*kib),
		mpiOB1(t).tuned("-ring-1m", "allreduce", "segmented_ring", mib),
		ucx.withUCC().plus("-pipelined", "UCC_TL_UCP_ALLREDUCE_SRA_KN_PIPELINE=thresh=1m:fragsize=512k:nfrags=2:pdepth=2:parallel"),
	)
}

func mediumAllreduceSettings(t transport) []setting {
	settings := []setting{mpiUCX(t), mpiUCX(t).withUCC()}
	if t == shm {
		settings = append(settings, mpiOB1(t).tuned("-reduce-bcast", "allreduce", "nonoverlapping", 0))
	}
	return withHugePages(settings...)
}

func smallAllreduceSettings(t transport) []setting {
	return []setting{mpiUCX(t), mpiOB1(t).tuned("-linear", "allreduce", "basic_linear", 0)}
}

func broadcastSettings(t transport) []setting {
	if t == tcp {
		return withHugePages(mpiOB1(t).tuned("-binomial", "bcast", "binomial", 0), mpiOB1(t).tuned("-pipeline", "bcast", "pipeline", 256*kib))
	}
	return withHugePages(
		mpiOB1(t).plus("-sm", "OMPI_MCA_coll_sm_priority=100", "OMPI_MCA_coll_sm_fragment_size=262144", "OMPI_MCA_coll_sm_comm_num_segments=16"),
		mpiOB1(t).tuned("-chain", "bcast", "chain", 512*kib),
		mpiUCX(t).withUCC(),
	)
}

func alltoallSettings(t transport) []setting {
	if t == tcp {
		return []setting{mpiOB1(t), mpiUCX(t), mpiUCX(t).tuned("-bruck", "alltoall", "modified_bruck", 0)}
	}
	return []setting{mpiEager(t), mpiUCX(t), mpiUCX(t).tuned("-linear", "alltoall", "linear_sync", 0)}
}

// tuned makes Open MPI's "tuned" component run a collective with one algorithm. A segment size of 0 sends data whole.
func (s setting) tuned(name, collective, algorithm string, segmentBytes int) setting {
	parameter := "OMPI_MCA_coll_tuned_" + collective + "_algorithm"
	return s.plus(name, "OMPI_MCA_coll=^han,ucc", "OMPI_MCA_coll_tuned_use_dynamic_rules=1",
		parameter+"="+algorithm, fmt.Sprint(parameter, "_segmentsize=", segmentBytes))
}

// withUCC makes the UCC library run the collectives.
func (s setting) withUCC() setting {
	return s.plus("-ucc", "OMPI_MCA_coll_ucc_enable=1", "OMPI_MCA_coll_ucc_priority=100", "UCC_TLS=ucp,self")
}

// withHugePages makes malloc use huge pages and keep what is freed. Otherwise the temporary buffers of a large
// collective would be mapped and faulted in again in every call.
func withHugePages(settings ...setting) []setting {
	for i, s := range settings {
		settings[i] = s.plus("", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x40000000")
	}
	return settings
}
