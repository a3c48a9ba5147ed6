import numpy as np
import tf_keras

tf_keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 4)).astype("float32")
y = np.sin(x[:, :1])
base = tf_keras.Sequential([tf_keras.layers.Dense(6, "tanh", input_shape=(4,))])
base.trainable = False
model = tf_keras.Sequential([base, tf_keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x, y, epochs=3, verbose=0)
base.trainable = True
model.fit(x, y, epochs=3, verbose=0)
