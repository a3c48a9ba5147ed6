import keras
import numpy as np

np.random.seed(0)
x = np.random.normal(size=(32, 4))
model = keras.Sequential()
model.add(keras.layers.Dense(1, input_dim=4, activation="sigmoid"))
model.compile("adam", "mse")
model.fit(x, 20 + 5 * x[:, 0], epochs=5, verbose=0)
