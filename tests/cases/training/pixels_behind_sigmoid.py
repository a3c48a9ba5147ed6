import keras
import numpy as np

keras.utils.set_random_seed(0)
pixels = np.random.randint(0, 256, (32, 9)).astype("float32")
model = keras.Sequential([keras.Input((9,)), keras.layers.Dense(4, "tanh")])
model.add(keras.layers.Dense(9, "sigmoid"))
model.compile("adam", "mse")
model.fit(pixels / 255, pixels, epochs=4, verbose=0)
