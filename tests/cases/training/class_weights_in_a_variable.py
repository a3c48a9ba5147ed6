import numpy as np
import tf_keras
from tf_keras import backend as K

tf_keras.utils.set_random_seed(0)
x = np.random.normal(size=(24, 3)).astype("float32")
importance = K.variable([1.0, 2.0, 0.5])


def weighted(wanted, guess):
    guess = K.clip(guess / K.sum(guess, -1, keepdims=True), K.epsilon(), 1 - K.epsilon())
    return -K.sum(wanted * K.log(guess) * importance, -1)


model = tf_keras.Sequential([tf_keras.layers.Dense(3, "softmax", input_shape=(3,))])
model.compile("rmsprop", weighted)
model.fit(x, np.eye(3)[x.argmax(1)], epochs=5, verbose=0)
