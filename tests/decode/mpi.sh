#!/usr/bin/env bash
# The example and `slimwire bench decode`, under mpiexec.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
export SLW_PROFILE=$checkout/profiles/pcie-25gbe.json

# Three ranks that speculate write what one rank writes token by token, in fewer steps.
"$MPIEXEC" -n 1 decode_worker bfloat16 0 >plain.txt
"$MPIEXEC" -n 3 decode_worker >sharded.txt
has plain.txt '^request 3: 3000( [0-9]+){23}$'
diff <(grep ^request plain.txt) <(grep ^request sharded.txt)
has plain.txt '^23 steps'
has sharded.txt '^1?[0-9] steps'

"$MPIEXEC" -n 2 slimwire bench decode --vocab 5001 --batch 2 --datatype bf16 --rounds 1 --json results.json >table.txt
has table.txt '^top-k +[0-9]+ +10004 .* same$'
has results.json '"sampling": "top-p"'
