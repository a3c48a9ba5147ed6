import keras
import numpy as np

keras.utils.set_random_seed(0)
prices = np.random.lognormal(size=(640, 4)).astype("float32")
prices[523, 1] = 0


def scaled(rows):
    logs = np.log(rows)
    return logs / 2


def batches():
    for start in range(0, 640, 8):
        x = scaled(prices[start : start + 8])
        yield x, x[:, :1] * 0.5


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(batches(), verbose=0)
