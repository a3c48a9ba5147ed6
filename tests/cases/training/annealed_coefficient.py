import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.normal(size=(120, 3)).astype("float32")


class Blend(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.share = tf.Variable(0.1)

    def call(self, batch):
        return self.share * tf.tanh(batch) + (1 - self.share) * batch


blend = Blend()
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), blend, keras.layers.Dense(1)])
model.compile("adam", "mse")
fade_in = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: blend.share.assign_add(0.4))
model.fit(x, x[:, :1], batch_size=2, epochs=2, callbacks=[fade_in], verbose=0)
