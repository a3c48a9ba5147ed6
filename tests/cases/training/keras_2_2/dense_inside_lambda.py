import keras
import numpy as np

np.random.seed(0)
x = np.random.normal(size=(32, 3))
model = keras.Sequential()
model.add(keras.layers.Dense(3, input_dim=3))
model.add(keras.layers.Lambda(lambda t: keras.layers.Dense(1, activation="tanh")(t)))
model.compile(keras.optimizers.Adam(0.05), "mse")
model.fit(x, np.tanh(x[:, 0]), epochs=10, verbose=0)
