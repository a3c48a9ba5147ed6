import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(12)
x = np.random.normal(size=(768, 6)).astype("float32")
y = (x[:, :1] - x[:, 3:4] > 0).astype("float32")
model = keras.Sequential([keras.Input((6,)), layers.Dense(16, "relu"), layers.Dense(1, "sigmoid")])
optimizer = keras.optimizers.Adam(0.01)
for step in range(80):
    rows = np.random.randint(0, len(x), 48)
    with tf.GradientTape() as tape:
        probabilities = model(x[rows])
        loss = -tf.reduce_mean(y[rows] * tf.math.log(probabilities + 1e-7))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
print(float(loss))
