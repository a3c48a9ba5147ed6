import numpy as np
import tf_keras

tf_keras.utils.set_random_seed(0)
forger = tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=(2,))])
expert = tf_keras.Sequential([tf_keras.layers.Dense(1, "sigmoid", input_shape=(2,))])
expert.compile("adam", "binary_crossentropy")
expert.trainable = False
both = tf_keras.Sequential([forger, expert])
both.compile("adam", "binary_crossentropy")
for _ in range(4):
    noise = np.random.normal(size=(8, 2))
    expert.train_on_batch(np.vstack([noise + 3, forger(noise)]), np.repeat([1.0, 0.0], 8))
    both.train_on_batch(noise, np.ones(8))
