import numpy as np
import tf_keras

tf_keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 3)).astype("float32")
signs = np.sign(x[:, :1])
model = tf_keras.Sequential([tf_keras.layers.Dense(1, "sigmoid", input_shape=(3,))])
model.compile("sgd", "binary_crossentropy")
model.fit(x, signs, epochs=4, verbose=0)
