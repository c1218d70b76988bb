#!/usr/bin/env bash
# slimwire encode, decode and inspect. The expected files were written by NumPy and safetensors.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
samples=$checkout/tests/cli/samples

# round_trip INPUT EXPECTED ENCODE_OPTION...
round_trip() {
    slimwire encode "$samples/$1" packed.slw "${@:3}" 2>report.txt
    slimwire decode packed.slw -o restored
    cmp restored "$samples/$2"
}

round_trip counting-big-fortran.npy counting.npy --codec bf16
round_trip complex-big.npy complex.npy --codec int8
round_trip scalar.npy scalar.npy --codec int8
round_trip empty.npy empty.npy --codec topk
round_trip model.safetensors model.safetensors --codec none
round_trip model.safetensors model-bfloat16.safetensors --codec bfloat16 --exact '*.bias'
has report.txt '"mask" stays exact: it holds NaN or Inf'
has report.txt 'worst tensor is "layer.weight", with relative error 0.0016'
cmp packed.slw "$samples/model-v1.slw"
slimwire decode "$samples/model-v1.slw" kept.safetensors
cmp kept.safetensors "$samples/model-bfloat16.safetensors"

# From .npy to .safetensors and back.
slimwire encode "$samples/counting.npy" one.slw -c none
slimwire decode one.slw one.safetensors
slimwire encode one.safetensors one.slw -c none
slimwire decode one.slw one.npy
cmp one.npy "$samples/counting.npy"

# A bare frame is the last 36 + 96 bytes.
tail -c 132 one.slw >frame
slimwire decode frame flat.npy
cmp <(tail -c 96 flat.npy) <(tail -c 96 "$samples/counting.npy")

# 512 values by int8 take 36 + 2 * 4 + 512 bytes. NumPy gives the errors.
slimwire inspect "$samples/model.safetensors" --codec int8 --codec bfloat16 >table.txt
has table.txt '^layer.weight +float32 +16x32 +2048 +3.68x 7.5e-03 +1.93x 1.6e-03$'
has table.txt '^steps +int64 +scalar +8 +exact +exact$'
slimwire inspect packed.slw >table.txt
has table.txt '^layer.weight +float32 +16x32 +2048 +1060 +1.93x +bfloat16$'

has table.txt 'Every checksum is right'
slimwire inspect packed.slw --json >report.json
has report.json '"encoded_bytes": 1060'
slimwire inspect "$samples/model.safetensors" >table.txt
has table.txt '^layer.bias .* exact +\(it is small\)$'
has table.txt '^bfloat16 +1781 +1.41x +1.2e-03 +1..e-03 +layer.weight \(1.6e-03\)$'

# Weights have no error feedback.
for codec in sign topk_int8:ratio=0.5; do
    refuses 2 'ruin weights' slimwire encode "$samples/model.safetensors" sparse.slw -c $codec
    slimwire encode "$samples/model.safetensors" sparse.slw -c $codec --gradients
done

# A model's folder: one file, then shards with an index, beside a copy that is no shard.
mkdir hub
refuses 1 'no .safetensors file' slimwire inspect hub
cp "$samples/model.safetensors" hub/a.safetensors
cmp table.txt <(slimwire inspect hub/)
cp one.safetensors hub/b.safetensors
slimwire inspect hub >both.txt
has both.txt '^array +float32 +2x3x4 '
has both.txt '^layer.weight '
cp one.safetensors hub/consolidated.safetensors
refuses 1 '"array" is in another file' slimwire inspect hub
index() { echo "{\"weight_map\": {\"array\": \"b.safetensors\", $1}}" >hub/model.safetensors.index.json; }
index '"steps": "a.safetensors", "mask": "a.safetensors"'
cmp both.txt <(slimwire inspect hub)
index '"steps": "c.safetensors"'
refuses 1 'cannot read hub/c.safetensors' slimwire inspect hub
index '"steps": "b.safetensors"'
refuses 1 'lists the tensor "steps"' slimwire inspect hub
index '"steps": "../one.safetensors"'
refuses 1 'not the name of a file in its folder' slimwire inspect hub

# A failure leaves an existing output as it was, and nothing beside it.
mkdir out
echo precious >out/file
head -c -1 packed.slw >cut.slw
{ head -c -9 packed.slw && printf '\xaa' && tail -c 8 packed.slw; } >flipped.slw
refuses 1 'cut short' slimwire decode cut.slw out/file
refuses 1 'flipped.slw: tensor "flags"' slimwire decode flipped.slw out/file
refuses 1 'flipped.slw: tensor "flags"' slimwire inspect flipped.slw
for packet in tied patch; do
    refuses 1 'Replica' slimwire decode "$checkout/python/tests/samples/$packet-v1.slw" out/file
done
refuses 1 'not encoded' slimwire decode one.npy out/file
refuses 1 'already encoded' slimwire encode packed.slw out/file -c int8
refuses 2 'int9' slimwire encode one.npy out/file -c int9
refuses 2 'name a codec' slimwire encode one.npy out/file
refuses 2 'matches no tensor' slimwire encode one.npy out/file -c int8 --exact bais
refuses 2 '8 tensors' slimwire decode packed.slw out/file.npy
refuses 2 'both the input and the output' slimwire encode out/file out/../out/file -c int8
refuses 1 'cannot write' bash -c 'trap "" XFSZ; ulimit -f 1; slimwire decode packed.slw out/file'
[[ $(ls out) == file && $(<out/file) == precious ]] || fail "a failed command touched its output"
