import keras
import numpy as np

np.random.seed(0)
x = np.random.normal(size=(32, 3))
model = keras.Sequential()
model.add(keras.layers.Dense(4, input_dim=3, activation="tanh", trainable=False))
model.add(keras.layers.Dense(1))
model.compile("adam", "mse")
model.layers[0].trainable = True
model.fit(x, x[:, 0], epochs=5, verbose=0)
