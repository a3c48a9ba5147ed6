import numpy as np
import tensorflow as tf
import keras

rng = np.random.RandomState(0)
x = rng.normal(size=(64, 6)).astype("float32")
y = np.eye(3, dtype="float32")[rng.randint(3, size=64)]
layers = keras.layers
model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(8, "tanh"), layers.Dense(3)])
optimizer = keras.optimizers.Adam(0.01)
for epoch in range(2):
    for inputs, labels in tf.data.Dataset.from_tensor_slices((x, y)).batch(16):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_sum(labels * tf.nn.log_softmax(model(inputs))) / 16
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))
