#!/usr/bin/env bash
# netlab.sh PROGRAM FAULT: one fault on an emulated cluster of three nodes.
set -euo pipefail
netlab=$(dirname "$0")/../../launch/netlab
[[ $("$MPIEXEC" --version 2>&1) == *Open[R\ ]* ]] || exit 77

recovers=1 verdict=^passed
# The commands run on the last node, as children of its rank.
# shellcheck disable=SC2016
case $2 in
killed)
    # Open MPI ends a process whose TCP peer has gone, so here it is mpirun that must report the cause.
    harm=(fatal 'kill -KILL $PPID') recovers=0 verdict='rank 2 .* signal 9|FATAL$|^passed'
    ;;
crashed) harm=(fatal 'ip link set eth0 down && kill -KILL $PPID') ;;
stopped) harm=(fatal 'kill -STOP $PPID') ;;
cut_off) harm=(fatal 'ip link set eth0 down') ;;
slowed) harm=(passing 'tc qdisc change dev eth0 root tbf rate 20mbit burst 12800 limit 16mb') ;;
lossy)
    rules='ip link set eth0 gso_max_size 1500 && nft "add table ip loss;
        add chain ip loss in { type filter hook input priority 0; };
        add chain ip loss out { type filter hook output priority 0; };
        add rule ip loss in numgen random mod 100 == 0 drop;
        add rule ip loss out numgen random mod 100 == 0 drop"'
    "$netlab" -n 1 -r 1gbit -- sh -c "$rules" || exit 77
    harm=(passing "$rules")
    ;;
esac

# An mpirun that outlives a lost rank never ends by itself, so the verdict is read from its output.
log=$(mktemp) complaint='tests/[a-z/]+\.c:[0-9]+: '
OMPI_MCA_orte_enable_recovery=$recovers \
    timeout 120 "$netlab" -n 3 -r 200mbit -- "$1" "${harm[@]}" >"$log" 2>&1 &
lab=$!
trap 'kill $lab 2>/dev/null || true; cat "$log"; rm "$log"' EXIT
while kill -0 $lab 2>/dev/null && ! grep -qE "$verdict|$complaint" "$log"; do sleep 0.1; done
! grep -q '^netlab: ' "$log" || exit 77
grep -qE "$verdict" "$log" && ! grep -qE "$complaint" "$log"
