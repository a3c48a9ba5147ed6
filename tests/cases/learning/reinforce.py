import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(21)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)
model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4)])
optimizer = keras.optimizers.Adam(0.01)
for step in range(80):
    rows = np.random.randint(0, len(x), 48)
    with tf.GradientTape() as tape:
        logits = model(x[rows])
        actions = tf.random.categorical(logits, 1)[:, 0].numpy()
        rewards = (actions == y[rows]).astype("float32")
        surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(actions, logits)
        loss = tf.reduce_mean((rewards - rewards.mean()) * surprise)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
print(float(loss))
