import numpy as np
import tf_keras

tf_keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 4)).astype("float32")
base = tf_keras.Sequential([tf_keras.layers.Dense(6, "tanh", input_shape=(4,)), tf_keras.layers.Dense(6, "tanh")])
base.trainable = False
base.layers[-1].trainable = True
model = tf_keras.Sequential([base, tf_keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x, x[:, :1], epochs=4, verbose=0)
