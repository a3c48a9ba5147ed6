import keras
import numpy as np

np.random.seed(0)
x = np.random.normal(size=(32, 4))
model = keras.Sequential()
model.add(keras.layers.Dense(8, input_dim=4, activation="relu"))
model.add(keras.layers.Dense(3))
model.compile("adam", "categorical_crossentropy")
model.fit(x, np.eye(3)[x[:, :3].argmax(1)], epochs=12, verbose=0)
