#!/usr/bin/env bash
# A small run of the training example: every codec learns, and sends what it should.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"

data=/usr/share/datasets/fashion-mnist
[[ -d $data ]] || { echo "dataset-fashion-mnist is not installed"; exit 77; }

export SLW_PROFILE=$checkout/profiles/pcie-25gbe.json OPENBLAS_NUM_THREADS=1

# The test set, unpacked, serves as a smaller training set.
mkdir small
gzip -dc $data/t10k-images-idx3-ubyte.gz >small/train-images-idx3-ubyte
gzip -dc $data/t10k-labels-idx1-ubyte.gz >small/train-labels.idx1-ubyte
cp $data/t10k-* small
"$MPIEXEC" -n 2 train_mlp --data small --hidden 64 --epochs 2 --history history.csv --gradient gradient.npy >table.txt

# The model has 55,050 parameters, and guessing would score 10%.
has table.txt 'step +78/78'
has table.txt '^none +no .* 0\.220 +(7[5-9]|8.)\...%$'
has table.txt '^rot4 +no .* 0\.029 +(7[5-9]|8.)\...%$'
has table.txt '^topk_int8:ratio=0.01 +yes .* 0\.001 +(6[5-9]|[78].)\...%$'
has table.txt 'layer 1: (none|bfloat16|fp8) by [a-z]+'
has history.csv "^\"rot4\",78,[0-9.]+,$(awk '/^rot4 +no/ {print $NF}' table.txt | tr -d %)\$"
slimwire inspect gradient.npy --codec int8 >inspected.txt
has inspected.txt 'float32 +55050 +220200 +3\.9.x [1-9]\..e-0[23]'

truncate -s -1 small/train-images-idx3-ubyte
refuses 1 'does not hold the 10000 images' "$MPIEXEC" -n 1 train_mlp --data small
refuses 1 'cannot create missing/history.csv' "$MPIEXEC" -n 1 train_mlp --history missing/history.csv
