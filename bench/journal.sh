#!/usr/bin/env bash
# This script measures what -wd:journal costs in speed and in memory per rank, for 7,200 B copies over TCP. It
# alternates runs with and without the flag, and prints the medians.
#
#   bench/journal.sh [SLUICE] [PAIRS] [WINDOW]
set -euo pipefail
export LC_ALL=C # awk and sort must agree on the decimal point.

declare -ra copy=("${1:-sluice}" bench copy -nodes 2 -size 7200 -window "${3:-64}")
declare -ri pairs=${2:-17}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

descendants() {
	local -i child
	for child in $(cat /proc/"$1"/task/*/children); do
		echo "$child"
		descendants "$child"
	done
}

rate() { "${copy[@]}" -time 1500ms -json "$@" | sed -E 's/.*"ops_per_s":([0-9.e+]+).*/\1/'; }

# mib measures memory in a separate run, because reading a process's memory map slows that process down.
mib() {
	local -i pid
	"${copy[@]}" -time 3s "$@" >/dev/null &
	sleep 2.5
	for pid in $(descendants $!); do cat "/proc/$pid/smaps_rollup"; done | awk '/^Pss:/ { kib += $2 } END { printf "%.1f", kib / 1024 / 2 }'
	wait
}

median() { sort -g | awk '{ v[NR] = $1 } END { printf "%.1f", (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'; }

for ((pair = 0; pair < pairs; pair++)); do
	((pair % 2 == 1)) || without=$(rate)
	with=$(rate -wd:journal "$scratch")
	((pair % 2 == 0)) || without=$(rate)
	echo "$without $with"
done >"$scratch/rates"
echo "copies/s: $(cut -d' ' -f1 "$scratch/rates" | median) without, $(cut -d' ' -f2 "$scratch/rates" | median) with"
awk '{ printf "%.1f\n", 100 * ($1 / $2 - 1) }' "$scratch/rates" | sort -g >"$scratch/costs"
echo "cost: $(median <"$scratch/costs")% of the time; the pairs gave $(paste -sd' ' "$scratch/costs")"
echo "MiB of PSS a rank, with its share of the launcher: $(mib) without, $(mib -wd:journal "$scratch") with"
