import keras
import numpy as np

np.random.seed(0)
x = np.random.uniform(0, 100, (32, 2))
model = keras.Sequential()
model.add(keras.layers.Dense(1, input_dim=2))
model.compile("sgd", "mse")
model.fit(x, x.sum(1), epochs=25, verbose=0)
