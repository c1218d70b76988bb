"""A 784-128-10 network for Fashion-MNIST, in NumPy."""

import functools
import gzip
import os

import numpy as np

DATA = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")


@functools.cache
def load(split):
    with gzip.open(f"{DATA}/{split}-images-idx3-ubyte.gz") as images:
        x = np.frombuffer(images.read(), np.uint8, offset=16).reshape(-1, 784)
    with gzip.open(f"{DATA}/{split}-labels-idx1-ubyte.gz") as labels:
        return x, np.frombuffer(labels.read(), np.uint8, offset=8)


def initial(seed=0):
    random = np.random.default_rng(seed)
    return {
        "hidden.weight": random.standard_normal((784, 128), np.float32) / 28,
        "hidden.bias": np.zeros(128, np.float32),
        "output.weight": random.standard_normal((128, 10), np.float32) / 12,
        "output.bias": np.zeros(10, np.float32),
        "steps": np.zeros((), np.int64),
    }


def forward(model, x):
    hidden = np.maximum(x @ model["hidden.weight"] + model["hidden.bias"], 0)
    return hidden, hidden @ model["output.weight"] + model["output.bias"]


@functools.cache
def share(site, sites, by_class):
    """A site's images and labels: an even sample, or all of some classes and none of the others."""
    images, labels = load("train")
    rows = labels * np.int64(sites) // 10 == site if by_class else slice(site, None, sites)
    return images[rows], labels[rows]


def train(model, site, sites, by_class=False, steps=50, batch=64, rate=0.1):
    """The model after some steps of SGD on one site's share of the images."""
    model = {name: array.copy() for name, array in model.items()}
    images, labels = share(site, sites, by_class)
    for rows in np.random.default_rng([site, int(model["steps"])]).integers(len(images), size=(steps, batch)):
        x = images[rows] / np.float32(255)
        hidden, logits = forward(model, x)
        error = np.exp(logits - logits.max(1, keepdims=True))
        error /= error.sum(1, keepdims=True)
        error[np.arange(batch), labels[rows]] -= 1
        back = (error @ model["output.weight"].T) * (hidden > 0)
        for layer, inputs, gradient in ("hidden", x, back), ("output", hidden, error):
            model[f"{layer}.weight"] -= rate / batch * (inputs.T @ gradient)
            model[f"{layer}.bias"] -= rate / batch * gradient.sum(0)
    model["steps"] += steps
    return model


def accuracy(model):
    images, labels = load("t10k")
    return float(np.mean(forward(model, images / np.float32(255))[1].argmax(1) == labels))
