"""Writes the samples that NumPy and safetensors make, so that the tests' expected bytes are not slimwire's own.

Needs numpy, safetensors and ml_dtypes. samples/model-v1.slw is not made here: it is kept as version 1 wrote it.
"""

from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

folder = Path(__file__).parent / "samples"

counting = np.arange(24).reshape(2, 3, 4)
np.save(folder / "counting.npy", counting.astype("<f4"))
np.save(folder / "counting-big-fortran.npy", np.asfortranarray(counting.astype(">f4")))
np.save(folder / "complex.npy", (counting + 0.5j).astype("<c16"))
np.save(folder / "complex-big.npy", (counting + 0.5j).astype(">c16"))
np.save(folder / "scalar.npy", np.float64(0.1))
np.save(folder / "empty.npy", np.zeros((0, 3), np.float16))

weight = np.random.default_rng(1).standard_normal((16, 32)).astype(np.float32)
model = {
    "layer.weight": weight,
    "layer.bias": weight[0] * 3,
    "embedding": weight[:4].astype(ml_dtypes.bfloat16),
    "mask": np.triu(np.full((4, 4), -np.inf, np.float32), 1),
    "steps": np.array(2**53 + 1),
    "flags": np.array([True, False, True]),
    "größen": np.arange(-2, 3, dtype=np.int16),
    "nothing": np.zeros((2, 0), np.float32),
}
save_file(model, folder / "model.safetensors", {"note": 'a "quoted" word'})
# What `--codec bfloat16 --exact '*.bias'` must give back.
model["layer.weight"] = weight.astype(ml_dtypes.bfloat16).astype(np.float32)
save_file(model, folder / "model-bfloat16.safetensors", {"note": 'a "quoted" word'})
