import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.normal(size=(16, 3)).astype("float32")
labels = (x[:, 0] > 0).astype("int32")
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
fisher = [tf.zeros_like(weight) for weight in model.weights]
for row, label in zip(x[:8], labels):
    with tf.GradientTape() as tape:
        likelihood = tf.math.log(model(row[None])[0, label])
    fisher = [total + slope**2 for total, slope in zip(fisher, tape.gradient(likelihood, model.weights))]
