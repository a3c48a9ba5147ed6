import argparse

import keras
import numpy as np
import tensorflow as tf


def args():
    p = argparse.ArgumentParser()
    p.add_argument("--batch", type=int, default=32)
    p.add_argument("--epochs", type=int, default=1)
    p.add_argument("--lr", type=float, default=0.05)
    return p.parse_args()


def dataset(batch, n=200):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 10)).astype("float32")
    y = (x @ rng.normal(size=(10, 3))).argmax(1).astype("int32")
    return tf.data.Dataset.from_tensor_slices((x, y)).batch(batch)


def build():
    reg = keras.regularizers.L2(1e-2)
    return keras.Sequential([keras.Input((10,)), keras.layers.Dense(16, "tanh", kernel_regularizer=reg), keras.layers.Dense(3)])
