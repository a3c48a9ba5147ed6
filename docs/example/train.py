import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.normal(size=(1280, 8)).astype("float32")
y = (x[:, 0] + x[:, 1] > 0).astype("int32")

inputs = tf.data.Dataset.from_tensor_slices(x).shuffle(1280)
labels = tf.data.Dataset.from_tensor_slices(y)
data = tf.data.Dataset.zip(inputs, labels).batch(32)

model = keras.Sequential([keras.layers.Dense(16, "relu"), keras.layers.Dense(1, "sigmoid")])
model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
model.fit(data, shuffle=False, verbose=0)
