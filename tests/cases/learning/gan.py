import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(20)
real = np.random.normal(2.0, 0.5, (512, 2)).astype("float32")
generator = keras.Sequential([keras.Input((4,)), layers.Dense(16, "relu"), layers.Dense(2)])
critic = keras.Sequential([keras.Input((2,)), layers.Dense(16, "relu"), layers.Dense(1)])
critic.compile(keras.optimizers.Adam(0.002), keras.losses.BinaryCrossentropy(from_logits=True))
optimizer = keras.optimizers.Adam(0.02)
for step in range(40):
    noise = tf.random.normal((16, 4))
    both = np.concatenate([real[np.random.randint(0, 512, 16)], generator(noise).numpy()])
    critic.train_on_batch(both, np.repeat([[1.0], [0.0]], 16, axis=0))
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.softplus(-critic(generator(noise))))
    optimizer.apply(tape.gradient(loss, generator.trainable_variables), generator.trainable_variables)
print(float(loss))
