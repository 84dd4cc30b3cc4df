#!/usr/bin/env bash
# This script checks Sluice's limits on idle CPU time, on memory and on delays, and fails if any is exceeded. It needs
# an otherwise idle machine for about ten minutes.
#
#   bench/limits.sh [idle] [pipeline] [allreduce] [behind] [scale]
#
# SOAK is how long the idle job is watched (the default, 8m, is also the minimum).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

declare -ri max_pipeline_mib=96
# A longer run has more garbage collection cycles, so the same live heap reaches a higher peak.
declare -ri max_pipeline_growth_mib=16

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# With CI set, a test that cannot run fails instead of skipping.
cluster_test() { CI=true go test ./runtime/internal/clustertest -count 1 -v -timeout 0 "$@"; }

# Each of 8 idle ranks, and their launcher, must use under 0.5% of a core and must not grow.
check_idle() { cluster_test -run 'TestIdle$' -soak "${SOAK:-8m}"; }

# The demo must finish on 220 ranks within a minute, and use at most 32 MiB per rank.
check_scale() { cluster_test -run 'TestDemoOn220Ranks$' -scale; }

# peak_mib NETWORK TIME prints the highest resident memory of any rank, rounded up.
peak_mib() {
	local result
	result=$("$scratch/sluice" bench pipeline -n 4 -slow 100ms -ll:networks "$1" -time "$2" -json) &&
		[[ $result =~ \"peak_rss_bytes\":([0-9]+) ]] && echo $(((BASH_REMATCH[1] + 2 ** 20 - 1) / 2 ** 20))
}

# Senders that never wait must stay in bounded memory, even in a run that is ten times as long.
check_pipeline() {
	local network
	local -i short long status=0
	go build -o "$scratch/sluice" ./cmd/sluice || return
	for network in shm tcp; do
		short=$(peak_mib $network 2s) && long=$(peak_mib $network 20s) || return
		echo "$network: a peak of $short MiB in 2 s, and of $long MiB in 20 s"
		if ((short > max_pipeline_mib || long > max_pipeline_mib || long - short > max_pipeline_growth_mib)); then
			echo "want at most $max_pipeline_mib MiB, and at most $max_pipeline_growth_mib more in the longer run"
			status=1
		fi
	done
	return $status
}

# An all-reduce of 1 GiB must take at most 32 MiB a rank. This also prints how long it holds up copies of 8 B.
check_allreduce() {
	local -i status=0
	go build -o "$scratch/" ./cmd/sluice ./bench/interference || return
	# The rank outside the group gets a core at once. On a host with two, its answers would otherwise wait for a time slice.
	# shellcheck disable=SC2016
	local -ra rank=(sh -c '[ "$SLUICE_RANK" = 2 ] && exec chrt -f 1 "$@"; exec "$@"' sh "$scratch/interference")
	echo "Shared memory:"
	"$scratch/sluice" run -n 3 -- "${rank[@]}" || status=1
	echo "Shared memory, with attached regions:"
	"$scratch/sluice" run -n 3 -- "${rank[@]}" -attached || status=1
	echo "TCP:"
	"$scratch/sluice" run -n 3 -nodes 3 -- "${rank[@]}" || status=1
	return $status
}

# A copy of 8 B must complete in a hundredth of the time of one of 1 GiB that is ahead of it.
check_behind() {
	local -i status=0
	go build -o "$scratch/" ./cmd/sluice ./bench/behind || return
	echo "TCP:"
	"$scratch/sluice" run -n 2 -nodes 2 -- "$scratch/behind" || status=1
	echo "TCP, with TLS:"
	"$scratch/sluice" run -n 2 -nodes 2 -- "$scratch/behind" -ll:tls 1 || status=1
	echo "TCP, behind a reduction:"
	"$scratch/sluice" run -n 2 -nodes 2 -- "$scratch/behind" -reduce || status=1
	echo "Shared memory, with attached regions:"
	"$scratch/sluice" run -n 2 -- "$scratch/behind" -attached || status=1
	return $status
}

(($# > 0)) || set -- idle pipeline allreduce behind scale
for name; do
	declare -F "check_$name" >/dev/null || { echo "usage: bench/limits.sh [idle] [pipeline] [allreduce] [behind] [scale]" >&2 && exit 2; }
done
failed=()
for name; do
	printf '\n=== %s\n' "$name"
	"check_$name" || failed+=("$name")
done
((${#failed[@]} == 0)) || { printf '\nFailed: %s\n' "${failed[*]}" && exit 1; }
printf '\nAll limits hold.\n'
