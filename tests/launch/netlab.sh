#!/usr/bin/env bash
# netlab's arguments, and its delay.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
netlab=$checkout/launch/netlab

expect 0 'usage: netlab *-d MS*' "$netlab" --help
for delay in -1 1.5 40ms 010 10000 ''; do
    expect 2 'netlab: -d takes a number of milliseconds*' "$netlab" -n 2 -r 100mbit -d "$delay" -- true
done

[[ $("$MPIEXEC" --version 2>&1) == *Open[R\ ]* ]] || exit 77

# Node 0 asks the hub for a port that is closed. A busy machine can only make the refusal come later.
cat >ask <<'END'
before=${EPOCHREALTIME/[.,]/}
: </dev/tcp/hub/9
echo "$(((${EPOCHREALTIME/[.,]/} - before) / 1000)) ms"
END
status=0
LC_ALL=C "$netlab" -n 1 -r 100mbit -d 50 -- bash ask >log 2>&1 || status=$?
((status != 77)) || exit 77
((status == 0)) || fail "netlab gave status $status: $(cat log)"
has log 'Connection refused'
has log '^[0-9]{3,} ms$'
