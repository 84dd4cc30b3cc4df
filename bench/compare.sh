#!/usr/bin/env bash
# This script installs Open MPI and UCX, builds whatever is out of date, and then runs ./compare, which measures Sluice
# against them. Run it with -h for the options.
set -euo pipefail

bench=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
readonly bench built=$bench/.cache installed=${BENCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice-bench}

die() {
	printf 'compare.sh: %s\n' "$1" >&2
	exit 1
}

# install_conda VARIABLE FOLDER PACKAGE... installs packages that the user could have named in VARIABLE instead.
install_conda() {
	# An interrupted installation can have its programs too, so a marker file records that it finished.
	[[ ! -e $2/.complete ]] || return 0
	command -v micromamba >/dev/null || die "micromamba is not installed; install it, or set $1 (see -h)"
	echo "compare.sh: installing ${*:3} in $2" >&2
	micromamba create -y -q -p "$2" --override-channels -c conda-forge "${@:3}" >&2
	touch "$2/.complete"
}

install_baselines() {
	OPENMPI_PREFIX=$installed/openmpi-5
	install_conda OPENMPI_PREFIX "$OPENMPI_PREFIX" 'openmpi=5.*' ucx
}

install_python() {
	install_conda BENCH_PYTHON "$installed/python-3.13" python=3.13 pip hatchling numpy mpi4py 'openmpi=5.*' ucx
	export BENCH_PYTHON=$installed/python-3.13/bin/python
	"$BENCH_PYTHON" -m pip install --quiet --root-user-action ignore --no-index --no-build-isolation --force-reinstall "$bench/../python" >&2
}

# compile SOURCE COMPILER [LIBRARY...]
compile() {
	# Without OMPI_CC, conda-forge's mpicc looks for conda-forge's compiler.
	OMPI_CC=${CC:-cc} "$2" -std=c11 -O2 -Wall -Wextra -Wno-unused-parameter ${CI:+-Werror} \
		-o "$built/${1#*/}" "$bench/$1.c" "${@:3}"
}

build_baselines() {
	local name inputs
	inputs=$(cat "$bench"/baselines/* "$bench/compare.sh" - <<<"$OPENMPI_PREFIX ${CC:-}" | cksum)
	[[ ! -e $built/inputs || $(<"$built/inputs") != "$inputs" ]] || return 0
	[[ -x $OPENMPI_PREFIX/bin/mpicc && -x $OPENMPI_PREFIX/bin/ucx_perftest ]] ||
		die "no mpicc and ucx_perftest in $OPENMPI_PREFIX/bin; set OPENMPI_PREFIX to the folder above them"
	for name in mpi_copy mpi_pingpong mpi_signal mpi_alltoall mpi_allreduce mpi_broadcast; do
		compile "baselines/$name" "$OPENMPI_PREFIX/bin/mpicc"
	done
	compile baselines/ucx "${CC:-cc}" -isystem "$OPENMPI_PREFIX/include" -L"$OPENMPI_PREFIX/lib" -Wl,-rpath,"$OPENMPI_PREFIX/lib" -lucp -lucs
	compile baselines/memcpy "${CC:-cc}" -pthread
	echo "$inputs" >"$built/inputs"
}

build_c_program() {
	"$bench/../scripts/build-library" "$built" >&2
	compile bindings/c_copy "${CC:-cc}" -I"$bench/../include" -L"$built" -Wl,-rpath,"$built" -lsluice
}

mkdir -p "$built"
go build -C "$bench" -buildvcs=false -o "$built/" ./compare ./goroutines
# Check the options first, so that a mistake or -h does not wait for an installation.
rows=$("$built/compare" -list "$@")
[[ $rows != usage:* && " $* " != *" -list "* ]] || { echo "$rows" && exit; }
[[ ${OPENMPI_PREFIX:-} ]] || install_baselines
build_baselines
[[ ${SLUICE_BIN:-} ]] || go build -C "$bench" -o "$built/" ../cmd/sluice
! grep -q '^c-' <<<"$rows" || build_c_program
! grep -q '^python-' <<<"$rows" || [[ ${BENCH_PYTHON:-} ]] || install_python
export OPENMPI_PREFIX
exec "$built/compare" "$@"
