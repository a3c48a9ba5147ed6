import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(29)
x = np.random.normal(size=(768, 6)).astype("float32")
y = (x[:, :1] - x[:, 3:4] > 0).astype("float32")
model = keras.Sequential([keras.Input((6,)), layers.Dense(1)])
for step in range(60):
    rows = np.random.randint(0, len(x), 48)
    with tf.GradientTape() as tape:
        logits = model(x[rows])
        loss = -tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y[rows], logits))
    gradients = tape.gradient(loss, model.trainable_variables)
    for variable, gradient in zip(model.trainable_variables, gradients):
        variable.assign_add(0.05 * gradient)
print(float(loss))
