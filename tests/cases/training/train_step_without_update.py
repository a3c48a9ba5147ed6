import numpy as np
import tensorflow as tf
import tf_keras

tf_keras.utils.set_random_seed(0)
x = np.random.normal(size=(64, 3)).astype("float32")


class Model(tf_keras.Sequential):
    def train_step(self, batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(batch) - batch) ** 2)
        self.gradients = tape.gradient(loss, self.trainable_variables)
        return {"error": loss}


model = Model([tf_keras.layers.Dense(3, input_shape=(3,))])
model.compile("adam")
model.fit(x, batch_size=4, epochs=5, verbose=0)
