package flags

import (
	"slices"
	"strings"
)

// This file lists the Realm flags that mean nothing in Sluice, so that a job script written for Realm runs unchanged.
// It covers several Realm releases. unknown.go handles the flags that are not listed.

// A valueKind says what follows one of Realm's flags.
type valueKind int

const (
	noValue     valueKind = iota
	numberValue           // A count, a size, or 0 or 1.
	optionalNumber
	textValue
)

// realmFlags leaves out -cat, which could just as well be a flag of the application.
var realmFlags = indexByName(map[valueKind]string{
	noValue: `
		-ll:force_kthreads -ll:frsrv_fallback -ll:okindhack -ll:pin_dma -ll:pin_util
		-ll:report_sparsity_leaks -ll:show_rsrv
		-cuda:callbacks -cuda:nohijack -cuda:skipbusy
		-dp:noisectopt -hdf5:forcerw -hdf5:showerrors -numa:pin
		-ucx:hbuf_malloc -ucx:mpool_leakcheck -ucx:pbuf_malloc -ucx:use_wakeup`,
	numberValue: `
		-gex:amlimit -gex:bindhip -gex:bindhost -gex:crittime -gex:forcerma -gex:immediate
		-gex:maxlong -gex:maxmed -gex:negotiated -gex:rmaput

		-ll:concurrent_io -ll:dma -ll:io -ll:mp_cpu -ll:mp_nodes -ll:mp_threads -ll:ncpu -ll:ocpu
		-ll:onuma -ll:ostack -ll:othr -ll:py -ll:pynuma -ll:pyomp -ll:pystack -ll:stacksize -ll:util

		-ll:bgnuma -ll:bgnumapin -ll:bgslice -ll:bgspin -ll:bgstack -ll:bgwork -ll:bgworkpin
		-ll:cpu_bgwork -ll:handler_bgwork -ll:util_bgwork

		-ll:dsize -ll:ext_sysmem -ll:gsize -ll:ib_fsize -ll:ib_rsize -ll:ib_zsize -ll:ipc_limit
		-ll:msize -ll:ncsize -ll:nsize -ll:replheap -ll:rsize -ll:zsize

		-ll:d2d_priority -ll:d2d_streams -ll:gpuworker -ll:gpuworkthread -ll:pin -ll:streams

		-ll:ahandlers -ll:aminline -ll:amprofile -ll:amsg -ll:amsg_bgwork -ll:astack -ll:forcelong
		-ll:lmbsize -ll:maxsend -ll:numlmbs -ll:sdpsize -ll:spillstall -ll:spillstep -ll:spillwarn
		-ll:strict_shutdown

		-ll:barrier_radix -ll:bitset_chunk -ll:bitset_twolevel -ll:defalloc -ll:dummy_rsrv_ok
		-ll:ht_sharing -ll:machine_query_cache -ll:path_cache_size -ll:tscfreq

		-cuda:contextsync -cuda:cupti -cuda:dynfb -cuda:dynfb_max -cuda:hostreg -cuda:ipc
		-cuda:legacysync -cuda:lmemresize -cuda:maxctxsync -cuda:minavailmem -cuda:mtdma
		-cuda:nongpusync -cuda:pageable_access -cuda:skipgpus

		-ucx:bindcuda -ucx:bindhost -ucx:crc_check -ucx:fp_max -ucx:mmp_max_obj_size
		-ucx:num_priorities -ucx:oreqs_limit -ucx:pb_mp_init_count -ucx:pb_mp_max_chunk_size
		-ucx:pb_mp_max_count -ucx:pb_mp_max_size -ucx:pb_mp_thresh -ucx:pollers_max
		-ucx:priority_size_max -ucx:prog_boff_max -ucx:prog_itr_max -ucx:rdesc_rel_max
		-ucx:pb_init_count -ucx:pb_max_chunk_size -ucx:pb_max_count -ucx:pb_max_size

		-dp:inline_ok -dp:sleep -dp:workers -hdf5:openfiles -logtime -realm:eventloopcheck
		-realm:prof -realm:prof_buffer_size -realm:prof_sample_interval`,
	optionalNumber: `-ll:cputsc`,
	textValue: `
		-ll:eventtrace -ll:locktrace -ll:nvtx_modules -ll:prefix -ll:pyimport -ll:pyinit
		-ucx:am_mode -ucx:gpu_nics -ucx:host_nics -ucx:ib_seg_size -ucx:tls_dev -ucx:tls_host
		-ucx:zcopy_dev -ucx:zcopy_host
		-errlevel -realm:prof_file -realm:prof_pattern`,
})

func indexByName(lists map[valueKind]string) map[string]valueKind {
	index := map[string]valueKind{}
	for kind, list := range lists {
		for name := range strings.FieldsSeq(list) {
			index[name] = kind
		}
	}
	return index
}

var realmNetworks = []string{"gasnet1", "gasnetex", "mpi", "none"}

// ignore records a Realm flag for the notice.
func (p *parser) ignore(what string) { p.ignored = appendNew(p.ignored, what) }

func (p *parser) notice() string {
	if len(p.ignored) == 0 {
		return ""
	}
	return "ignoring Realm flags that have no effect in Sluice: " + strings.Join(p.ignored, ", ")
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
