#!/usr/bin/env bash
# `slimwire sample` and `slimwire bench sample`, on files that NumPy wrote.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
data=$checkout/tests/sample/data

# prints STATUS OUTPUT ARGUMENT...: the output, standard error included, holds OUTPUT.
prints() {
    local want_status=$1 want=$2 status=0 got
    shift 2
    got=$(slimwire "$@" 2>&1) || status=$?
    if [[ $status != "$want_status" || $'\n'$got$'\n' != *"$want"* ]]; then
        printf 'slimwire %s\ngave status %s and:\n%s\nnot %s and:\n%s\n' "$*" "$status" "$got" "$want_status" "$want"
        exit 1
    fi
}

# log [0.05, 0.55, 0.10, 0.30], as float64.
row=$data/row.npy
seed=0
for token in 1 3 1 1 2 1 3 3; do
    prints 0 $'\n'$token$'\n' sample "$row" --seed $((seed++)) --position 17
done
prints 0 $'\n1\t1:0\n' sample "$row" -t 0 --logprobs 9
prints 0 $'\t1:-0.435318 3:-1.04145\n' sample "$row" --top-p 0.8 --logprobs 3
prints 0 $'\n2 2 2\n' sample "$row" --allow '0, 2' --bias 0=-inf -n 3 --draw MT19937
prints 0 $'\n3\n' sample "$row" -k 1 --history 1,1 --frequency-penalty 0.4
prints 0 $'\n1\n' sample "$row" --min-p 0.6 --draw philox --multiprocessors 1 --threads-per-multiprocessor 1 \
    --probs "$scratch/probs.npy"
[[ $(tail -c 16 "$scratch/probs.npy" | od -An -f | xargs) == '0 1 0 0' ]]

# [[0, 50], [0, nan], [50, 0]], as float16.
prints 1 $'\n1\n-1\n0\n' sample "$data/batch.npy"
prints 1 'batch.npy: row 1: the logit of token 1 is NaN' sample "$data/batch.npy"

prints 2 'top_p is 0' sample "$row" -p 0
prints 2 '--allow is 4' sample "$row" --allow 4
prints 2 '--bias has "3"' sample "$row" --bias 1=2,3
prints 2 '--seed is "-1"' sample "$row" --seed -1
prints 2 'one .npy file' sample
prints 1 'missing.npy' sample "$scratch/missing.npy"

prints 0 'top-k 50, top-p 0.9' bench sample --vocab 1000 -d bf16 --rounds 1 --round-time 0 --json "$scratch/bench.json"
grep -q '"seconds"' "$scratch/bench.json"
