import keras
import numpy as np

keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 3)).astype("float32")
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "log_softmax")])
model.compile(keras.optimizers.Adam(0.1), "categorical_crossentropy")
model.fit(x, np.eye(3)[x.argmax(1)], epochs=8, verbose=0)
