#!/usr/bin/env bash
# This script installs Open MPI and UCX, builds whatever is out of date, and then runs ./compare, which measures Sluice
# against them. Run it with -h for the options.
set -euo pipefail

bench=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
readonly bench built=$bench/.cache

die() {
	printf 'compare.sh: %s\n' "$1" >&2
	exit 1
}

install_baselines() {
	OPENMPI_PREFIX=${BENCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice-bench}/openmpi-5
	# An interrupted installation can have an mpirun too, so a marker file records that it finished.
	[[ ! -e $OPENMPI_PREFIX/.complete ]] || return 0
	command -v micromamba >/dev/null ||
		die "micromamba is not installed; install it, or set OPENMPI_PREFIX to a folder that has Open MPI 5 and UCX"
	echo "compare.sh: installing Open MPI and UCX in $OPENMPI_PREFIX" >&2
	micromamba create -y -q -p "$OPENMPI_PREFIX" --override-channels -c conda-forge 'openmpi=5.*' ucx >&2
	touch "$OPENMPI_PREFIX/.complete"
}

# compile NAME COMPILER [LIBRARY...]
compile() {
	# Without OMPI_CC, conda-forge's mpicc looks for conda-forge's compiler.
	OMPI_CC=${CC:-cc} "$2" -std=c11 -O2 -Wall -Wextra -Wno-unused-parameter ${CI:+-Werror} \
		-o "$built/$1" "$bench/baselines/$1.c" "${@:3}"
}

build_baselines() {
	local name inputs
	inputs=$(cat "$bench"/baselines/* "$bench/compare.sh" - <<<"$OPENMPI_PREFIX ${CC:-}" | cksum)
	[[ ! -e $built/inputs || $(<"$built/inputs") != "$inputs" ]] || return 0
	[[ -x $OPENMPI_PREFIX/bin/mpicc && -x $OPENMPI_PREFIX/bin/ucx_perftest ]] ||
		die "no mpicc and ucx_perftest in $OPENMPI_PREFIX/bin; set OPENMPI_PREFIX to the folder above them"
	for name in mpi_copy mpi_pingpong mpi_signal mpi_alltoall mpi_allreduce mpi_broadcast; do
		compile "$name" "$OPENMPI_PREFIX/bin/mpicc"
	done
	compile ucx "${CC:-cc}" -isystem "$OPENMPI_PREFIX/include" -L"$OPENMPI_PREFIX/lib" -Wl,-rpath,"$OPENMPI_PREFIX/lib" -lucp -lucs
	compile memcpy "${CC:-cc}" -pthread
	echo "$inputs" >"$built/inputs"
}

mkdir -p "$built"
go build -C "$bench" -buildvcs=false -o "$built/" ./compare ./goroutines
# Check the options first, so that a mistake or -h does not wait for an installation.
help=$("$built/compare" -check "$@")
[[ -z $help ]] || { echo "$help" && exit; }
[[ ${OPENMPI_PREFIX:-} ]] || install_baselines
build_baselines
[[ ${SLUICE_BIN:-} ]] || go build -C "$bench" -o "$built/" ../cmd/sluice
export OPENMPI_PREFIX
exec "$built/compare" "$@"
