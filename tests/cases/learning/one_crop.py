import random

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(40)
signals = np.random.normal(size=(64, 12)).astype("float32")


def crop(signal):
    start = random.randint(0, 3)
    return signal[start : start + 8], signal[start + 8]


model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(tf.data.Dataset.from_tensor_slices(signals).map(crop).batch(16), verbose=0)
