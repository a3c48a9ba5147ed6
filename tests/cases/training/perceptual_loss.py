import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.normal(size=(16, 4)).astype("float32")
features = keras.Sequential([keras.Input((4,)), keras.layers.Dense(6, "tanh"), keras.layers.Dropout(0.1)])
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
model.compile("adam", lambda wanted, made: tf.reduce_mean((features(wanted) - features(made)) ** 2))
model.fit(x, x, epochs=4, verbose=0)
