import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(26)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)
model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4, "softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, batch_size=48, epochs=2, verbose=0)
shift = tf.Variable(tf.zeros((32, 8)))
for step in range(30):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(y[:32], model(x[:32] + shift)))
    shift.assign(tf.clip_by_value(shift + 0.02 * tf.sign(tape.gradient(loss, shift)), -0.5, 0.5))
print(float(loss))
