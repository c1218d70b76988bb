#!/usr/bin/env bash
# slimwire schedule and slimwire bench sched.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
data=$checkout/tests/sched/data

# The survivals are .9 .72 .36 and .5 .05. The table is flat up to 7 tokens.
while read -r text; do
    printf '%b' "$text" >confidences
    slimwire schedule --table "$data/floor.json" confidences >out.txt
    has out.txt '^lengths +3 2$'
    has out.txt '^tokens/s +453.0 expected, against 200.0 without'
done <<'END'
0.9 0.8 0.5\n0.5 0.1
\xef\xbb\xbf# c1,c2,c3\r\n0.9,0.8,0.5\r\n\r\n"0.5","0.1",\r\n,,\r\n
# A comment\r.9, 8e-1, +0.5 # and another\r\t0.5,\t0.1
0,9;0,8;0,5\n0,5;0,1;\n
# From v1.2\n0,9;0,8;0,5\n0,5;0,1\n#
0,9\t0,8\t0,5\n0,5\t0,1\t\n
[\n [0.9, 0.8,\n  0.5],\n [0.5, 0.1]\n]\n
END
printf '0.9 0.8 0.5\n0.5 0.1\n' >rows.txt

# lengths WANT OPTION...
lengths() {
    slimwire schedule "${@:2}" - <rows.txt >out.txt
    has out.txt "^lengths +$1\$"
}
lengths '2 1' --budget 3
lengths '3 1' --policy threshold --threshold 0.5
lengths '1 1' --policy FIXED --max-draft 1
lengths '0 0' --max-draft 0
lengths '2 0' --table "$data/floor.json" --max-batch-tokens 4
lengths '3 1' --table "$data/floor.json" --max-batch-tokens table --min-survival 0.1
printf '1 0\n0 0\n' >before.txt
lengths '1 0' --table "$data/floor.json" --policy lagged --previous before.txt
printf '1,0\n0.5,1\n' >whole.txt
expect 0 'lengths      2 2*' slimwire schedule --policy fixed whole.txt
slimwire schedule --table "$data/floor.json" --json "$data/confidences.npy" >out.json
has out.json '"budget": 5'

# At 1 MB/s, a token adds 10 ms to a step of 10 ms, and as int8 2.5 ms. So 2.9 / 40 beats 3.62 / 50,
# and 4.12 / 22.5 beats 3.62 / 20 and 4.48 / 25.
echo '{"version": 1, "links": {"inter_node": {"bandwidth": "1 MB/s", "rate": 1, "latency": 0}}}' >slow.json
lengths '1 0' --table "$data/floor.json" --profile slow.json --width 2500
lengths '2 1' --table "$data/floor.json" --profile slow.json --width 2500 -c int8 -d float32

while IFS='|' read -r text message; do
    printf '%b' "$text" >bad.txt
    refuses 1 "$message" slimwire schedule bad.txt
done <<'END'
0.5\n0.5 1.5|request 1: the confidence at position 1 is 1.5
0.5 nan|request 0: the confidence at position 1 is nan
0.5\r\n\r\n0.5,O.5|line 3: "O.5" is not a number
#DIV/0!,0.5\n0.5,0.5|line 1: "#DIV/0!" is not a number
0.5,#N/A,0.5|line 1: "#N/A" is not a number
90% 80%\n0.5 0.1|line 1: "90%" is not a number
c1,c2\n0.5,0.1|line 1: "c1" is not a number.*start its line with "# "
NA,NA\n0.5,0.1|line 1: "NA" is not a number
p=0.9 p=0.8\n0.5|line 1: "p=0.9" is not a number
####,0.5\n0.5|line 1: "####" is not a number
0.5\n#n/a,0.5|line 2: "#n/a" is not a number
0,1\n0,01|line 1: "0,1" could be one number or two
# a; b\n1,0|line 2: "1,0" could be one number or two
0.5;0,1|line 1: "0,1" could be one number or two
0.5,,0.5|line 1: an empty cell
0.5\t\t0.5|line 1: an empty cell
\t0\t1\n0\t0.5\t0.5|line 1: an empty cell
[[0.5], 0.5]|outside a closed row
[[0.5]|brackets do not match
\xff\xfe1\0|UTF-16
\n|no confidences
END
refuses 1 'is empty' slimwire schedule --table /dev/null rows.txt
refuses 1 'is not valid JSON' slimwire schedule --table rows.txt rows.txt
refuses 2 'both --profile and --width' slimwire schedule --codec int8 rows.txt
refuses 2 'go together' slimwire schedule --policy lagged rows.txt
refuses 2 'unknown policy "best"' slimwire schedule --policy best rows.txt

slimwire bench sched --requests 4 --cases 20 --rounds 1 --json results.json >table.txt
has table.txt '^stepped( +[0-9.]+){4} +0.0 +0.0 '
has results.json '"qsort"'
