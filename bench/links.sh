#!/usr/bin/env bash
# This script measures large copies between two hosts that have two interfaces each, and fails if a target is missed.
# The hosts are network namespaces, which it makes and removes, joined by two throttled veth pairs. It needs root, ip,
# tc and nft, and an otherwise idle machine for about a minute.
#
#   bench/links.sh [equal] [unequal] [streams] [drops]
#
# MBIT is the rate of the faster pair in Mbit/s (default 4000). Lower it if the processors cannot fill both pairs.
# SLUICE_ARGS reaches the ranks, as in SLUICE_ARGS='-ll:tls 1'.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

declare -ri mbit=${MBIT:-4000}
declare -ra hosts=("sluice-links-$$-0" "sluice-links-$$-1") pairs=(eth0 eth1)
# Each workload is a size in MiB, and the number of copies in flight.
declare -ra workloads=("64 1" "1 8")
missed=0

usage() { echo "usage: bench/links.sh [equal] [unequal] [streams] [drops]" >&2 && exit 2; }

# on HOST COMMAND... runs a command on host 0 or 1.
on() { ip netns exec "${hosts[$1]}" "${@:2}"; }

make_hosts() {
	local host pair
	for host in 0 1; do
		ip netns add "${hosts[host]}"
		on $host ip link set lo up
	done
	for pair in 0 1; do
		on 0 ip link add "${pairs[pair]}" type veth peer name "${pairs[pair]}" netns "${hosts[1]}"
		for host in 0 1; do
			on $host ip address add "10.7.$pair.$((host + 1))/24" dev "${pairs[pair]}"
			on $host ip link set "${pairs[pair]}" up
		done
	done
}

clean_up() {
	local host
	for host in "${hosts[@]}"; do
		ip netns pids "$host" 2>/dev/null | xargs -r kill -9 || true
		ip netns delete "$host" 2>/dev/null || true
	done
	rm -rf "$scratch"
}

# shape PAIR QDISC... replaces the queue at the sending end of a pair.
shape() {
	on 0 tc qdisc delete dev "$1" root 2>/dev/null || true
	on 0 tc qdisc add dev "$1" root "${@:2}"
}

# throttle MBIT0 MBIT1 sets the rates of the two pairs. A larger burst would let a short copy exceed the rate.
throttle() {
	shape eth0 tbf rate "$1mbit" burst 128k latency 20ms
	shape eth1 tbf rate "$2mbit" burst 128k latency 20ms
}

# start_job ARGUMENT... starts bench/links on both hosts. Start-up uses eth0. Rank 0's output is read from $output.
start_job() {
	local -ra job=(env SLUICE_SIZE=2 SLUICE_ROOT=10.7.0.1:7070 SLUICE_TOKEN="$token")
	local -ra program=("$scratch/links" -ll:networks tcp -wd:timeout 20s -wd:journal off "$@")
	on 1 "${job[@]}" SLUICE_RANK=1 "${program[@]}" 2>"$scratch/errors1" &
	receiver=$!
	exec {output}< <(on 0 "${job[@]}" SLUICE_RANK=0 "${program[@]}" 2>"$scratch/errors0")
	sender=$!
	read -r -u "$output" _ || fail
}

# finish_job sets rate, in Mbit/s, and pause, in milliseconds.
finish_job() {
	read -r -u "$output" rate _ pause _ && wait $sender && wait $receiver || fail
	exec {output}<&-
}

fail() { echo "The job failed:" >&2 && cat "$scratch"/errors[01] >&2 && exit 1; }

# measure WORKLOAD FLAG... sets rate.
measure() {
	start_job -mib "${1% *}" -window "${1#* }" -time 1.5s "${@:2}"
	finish_job
}

# row NAME WORKLOAD RESULT [MET] prints a line. MET is 0 if the result misses its target.
row() {
	local verdict=
	((${4:-1})) || { verdict="  MISSED" && missed=1; }
	printf '%-38s %2d MiB x %d  %s%s\n' "$1" "${2% *}" "${2#* }" "$3" "$verdict"
}

ratio() { printf '%d.%02d' $(($1 / $2)) $((100 * $1 / $2 % 100)); }

measure_equal() {
	local workload one
	throttle $mbit $mbit
	for workload in "${workloads[@]}"; do
		measure "$workload" -ll:interfaces eth0
		one=$rate
		row "one pair of $mbit Mbit/s" "$workload" "$one Mbit/s"
		measure "$workload"
		row "two pairs of $mbit Mbit/s" "$workload" "$rate Mbit/s, $(ratio "$rate" "$one") of one (target 1.8)" $((10 * rate >= 18 * one))
	done
}

# The sum is that of what each pair carries alone. The slow pair alone gets small copies, or it would take seconds.
measure_unequal() {
	local factor workload slow sum
	for factor in 4 20 200; do
		throttle $mbit $((mbit / factor))
		measure "1 8" -ll:interfaces eth1
		slow=$rate
		for workload in "${workloads[@]}"; do
			measure "$workload" -ll:interfaces eth0
			sum=$((rate + slow))
			measure "$workload"
			row "pairs of $mbit and $((mbit / factor)) Mbit/s" "$workload" \
				"$rate Mbit/s, $(ratio "$rate" $sum) of their sum, $sum (target 0.9)" $((10 * rate >= 9 * sum))
		done
	done
}

# To cap each flow, this leaves the sender few ports to connect from, and gives each port a class of its own.
measure_streams() {
	local -i cap=$((mbit / 8)) first=40000 last=40063 port streams
	on 0 sysctl -q net.ipv4.ip_local_port_range="$first $last"
	shape eth0 handle 1: htb
	for ((port = first; port <= last; port++)); do
		echo "class add dev eth0 parent 1: classid 1:$((port - first + 1)) htb rate ${cap}mbit burst 128k cburst 128k quantum 65536"
		echo "filter add dev eth0 parent 1: protocol ip prio 1 u32 match ip sport $port 0xffff flowid 1:$((port - first + 1))"
	done | on 0 tc -batch -
	for streams in 1 2 4 8; do
		measure "16 1" -ll:interfaces eth0 -ll:tcp_streams $streams
		row "-ll:tcp_streams $streams, $cap Mbit/s a flow" "16 1" "$rate Mbit/s"
	done
	on 0 sysctl -q net.ipv4.ip_local_port_range="32768 60999"
}

# drop HOST PAIR HOW WORKLOAD FLAG... cuts a pair at one host during a job. The pause is the longest time in which no
# copy completed.
drop() {
	local -r host=$1 pair=$2 how=$3 workload=$4
	start_job -mib "${workload% *}" -window "${workload#* }" -time 2.5s "${@:5}"
	sleep 0.3
	if [[ $how == down ]]; then
		on "$host" ip link set "$pair" down
	else
		on "$host" nft "table inet cut { chain in { type filter hook input priority 0; iifname $pair drop; };
			chain out { type filter hook postrouting priority 0; oifname $pair drop; }; }"
	fi
	finish_job
	row "$pair $how on host $host ${*:5}" "$workload" "longest pause $pause ms (target 2000)" $((pause <= 2000))
	on "$host" ip link set "$pair" up
	on "$host" nft flush ruleset
	on 0 ip neighbour flush all
	on 1 ip neighbour flush all
}

# A copy there and back needs three connections in turn: the sender's bulk connection, the main one, and the receiver's.
measure_drops() {
	local pair how
	throttle $mbit $mbit
	for pair in "${pairs[@]}"; do
		for how in down silent; do
			drop 1 "$pair" $how "1 8"
			drop 0 "$pair" $how "8 1" -back
		done
	done
}

(($# > 0)) || set -- equal unequal streams drops
for name; do
	declare -F "measure_$name" >/dev/null || usage
done
((EUID == 0)) || { echo "bench/links.sh needs root, to make network namespaces" >&2 && exit 2; }
scratch=$(mktemp -d)
trap clean_up EXIT
token=$(head -c 24 /dev/urandom | base64)
go build -o "$scratch/" ./bench/links
make_hosts
for name; do
	"measure_$name"
done
exit $missed
