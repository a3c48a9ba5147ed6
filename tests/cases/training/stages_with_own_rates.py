import keras
import numpy as np

keras.utils.set_random_seed(0)
x = np.random.normal(size=(16, 2)).astype("float32")
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
for rate in (0.1, 0.01, 0.001):
    model.compile(keras.optimizers.Adam(rate), "mse")
    model.fit(x, x[:, :1], epochs=4, verbose=0)
