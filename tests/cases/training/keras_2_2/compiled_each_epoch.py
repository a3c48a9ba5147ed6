import keras
import numpy as np

np.random.seed(0)
x = np.random.normal(size=(32, 2))
model = keras.Sequential()
model.add(keras.layers.Dense(1, input_dim=2))
for epoch in range(5):
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.fit(x, x[:, 0], verbose=0)
