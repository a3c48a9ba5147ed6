import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(15)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)
model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4)])
for step in range(40):
    rows = np.random.randint(0, len(x), 48)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y[rows], model(x[rows], training=True)))
    gradients = tape.gradient(loss, model.trainable_variables)
    for variable, gradient in zip(model.trainable_variables, gradients):
        variable.assign_add(0.02 * gradient)
print(float(loss))
