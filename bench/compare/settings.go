package main

import (
	"fmt"
	"runtime"
	"slices"
)

// A transport is TCP or shared memory. Its value is the first word of its rows' names.
type transport string

const (
	tcp transport = "tcp"
	shm transport = "shm"
)

func (t transport) String() string { return map[transport]string{tcp: "TCP", shm: "Shared memory"}[t] }

// path returns the name of the path that Sluice's copies take over the transport.
func (t transport) path() string { return map[transport]string{tcp: "tcp", shm: "mapped"}[t] }

// sluice returns a run of "sluice bench". The runtime's flags have their defaults unless args sets them.
func sluice(t transport, ranks int, args string) program {
	nodes := 1
	if t == tcp {
		nodes = ranks
	}
	return program{
		who: "Sluice", setting: "sluice", read: readRate(t.path()),
		line: fmt.Sprintf("$SLUICE bench %s -n %d -nodes %d -time ${SECONDS}s -json", args, ranks, nodes),
	}
}

// A setting is a named set of environment variables.
type setting struct {
	name string
	env  []string
}

func (s setting) plus(name string, env ...string) setting {
	return setting{s.name + name, slices.Concat(s.env, env)}
}

// quickStart saves the third of a second that UCX spends in each run on patching the C library. The patches serve a
// cache of memory registrations, which TCP and shared memory do not use.
const quickStart = "UCX_MEM_EVENTS=n"

var ucxOverTCP = setting{"ucx", []string{"UCX_TLS=tcp,self", "UCX_NET_DEVICES=lo"}}

// ucxSetting returns UCX's setting for a transport. For TCP it uses large segments, because the default size is many
// times slower.
func ucxSetting(t transport) setting {
	if t == tcp {
		return ucxOverTCP.plus("", "UCX_TCP_TX_SEG_SIZE=256k", "UCX_TCP_RX_SEG_SIZE=256k")
	}
	return setting{"ucx", []string{"UCX_TLS=posix,sysv,self"}}
}

// mpiOB1 returns the setting in which Open MPI uses its own transports.
func mpiOB1(t transport) setting {
	if t == tcp {
		return setting{"ob1", []string{"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp", "OMPI_MCA_btl_tcp_if_include=lo"}}
	}
	return setting{"ob1", []string{"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm"}}
}

// mpiEager is mpiOB1 with a higher eager limit.
func mpiEager(t transport) setting {
	if t == tcp {
		return mpiOB1(t).plus("-eager", "OMPI_MCA_btl_tcp_eager_limit=2097152", "OMPI_MCA_btl_tcp_max_send_size=2097152")
	}
	// This setting copies through shared buffers. By default, the kernel copies messages of 4 KiB and more.
	return mpiOB1(t).plus("-eager", "OMPI_MCA_btl_sm_eager_limit=32768", "OMPI_MCA_smsc=^cma")
}

func mpiUCX(t transport) setting {
	return ucxSetting(t).plus("", "OMPI_MCA_pml=ucx", "OMPI_MCA_pml_ucx_tls=any", "OMPI_MCA_pml_ucx_devices=any", "OMPI_MCA_btl=self")
}

func mpiUCXWithCMA() setting { return mpiUCX(shm).plus("-cma", "UCX_TLS=posix,sysv,cma,self") }

// mpiSettings returns the settings of Open MPI that are the fastest for messages of at least one size.
func mpiSettings(t transport) []setting {
	if t == tcp {
		return []setting{mpiOB1(t), mpiEager(t), mpiUCX(t)}
	}
	return []setting{mpiOB1(t), mpiEager(t), mpiUCX(t), mpiUCXWithCMA()}
}

func mpirun(settings []setting, placement, command string) (all []program) {
	for _, s := range settings {
		all = append(all, program{
			who: "Open MPI", setting: "mpi-" + s.name, env: s.env, read: readRate(""),
			line: fmt.Sprintf("$PREFIX/bin/mpirun --allow-run-as-root %s $BUILT/%s $SECONDS", placement, command),
		})
	}
	return all
}

// cpuEach gives each rank its own CPU. If it allowed oversubscription, Open MPI would stop spinning and be much slower.
const cpuEach = "--map-by core:hwtcpus --bind-to hwthread"

func mpiPair(t transport, command string) []program {
	return mpiRanks(mpiSettings(t), 2, command)
}

// mpiPut is one-sided MPI on a window in shared memory.
func mpiPut(what string) []program {
	return mpiRanks([]setting{mpiOB1(shm).plus("-put", "OMPI_MCA_osc=sm")}, 2, "mpi_copy put "+what)
}

// mpiRanks returns runs on any number of ranks. If there are more ranks than CPUs, idle ranks must yield.
func mpiRanks(settings []setting, ranks int, command string) []program {
	if ranks <= runtime.NumCPU() {
		return mpirun(settings, fmt.Sprintf("-n %d %s", ranks, cpuEach), command)
	}
	var yielding []setting
	for _, s := range settings {
		yielding = append(yielding, s.plus("", "OMPI_MCA_mpi_yield_when_idle=1"))
	}
	return mpirun(yielding, fmt.Sprintf("-n %d --map-by core:oversubscribe --bind-to core:overload-allowed", ranks), command)
}

// ucx returns a run of baselines/ucx.c in one mode: put, am or pingpong.
func ucx(t transport, mode, args string) program {
	return program{
		who: "UCX", setting: "ucx-" + mode, env: ucxSetting(t).env, read: readRate(""),
		line: fmt.Sprintf("$BUILT/ucx %s %s $SECONDS", mode, args),
	}
}

// perftestMiBPerSecond is a rough speed, which is used only to choose the length of a run of ucx_perftest.
const perftestMiBPerSecond = 5000

func perftest(test string, bytes, window int) program {
	return program{
		who: "ucx_perftest", setting: test, env: ucxSetting(tcp).env, read: readPerftest,
		server: "$PREFIX/bin/ucx_perftest -c $CPU1",
		line:   fmt.Sprintf("$PREFIX/bin/ucx_perftest 127.0.0.1 -c $CPU0 -t %s -s %d -O %d -w 200 -n $COUNT -f -v", test, bytes, window),
	}
}

// memcpy returns runs of glibc's memcpy: with its defaults, and with non-temporal stores forced on and off.
func memcpy(bytes, window int, everyCore bool) (all []program) {
	who, threads := "memcpy", 1
	if everyCore {
		who, threads = "memcpy on every core", runtime.NumCPU()
	}
	for _, s := range []setting{
		{"glibc", nil},
		{"glibc-nontemporal", []string{"GLIBC_TUNABLES=glibc.cpu.x86_non_temporal_threshold=0x40000"}},
		{"glibc-cached", []string{"GLIBC_TUNABLES=glibc.cpu.x86_non_temporal_threshold=0x10000000"}},
	} {
		all = append(all, program{
			who: who, setting: s.name, env: s.env, read: readRate(""),
			line: fmt.Sprintf("$BUILT/memcpy %d %d %d $SECONDS", bytes, window, threads),
		})
	}
	return all
}

func goroutines(window int) program {
	return program{
		who: "goroutines", setting: "waitgroup", read: readRate(""),
		line: fmt.Sprintf("$BUILT/goroutines -window %d -time ${SECONDS}s", window),
	}
}
