import numpy as np
import tensorflow as tf
import tf_keras

tf_keras.utils.set_random_seed(0)
x = np.random.normal(size=(24, 3)).astype("float32")


class Classifier(tf_keras.Model):
    def __init__(self):
        super().__init__()
        self.scores = tf_keras.layers.Dense(3)

    def call(self, batch):
        return tf.nn.softmax(self.scores(batch))


model = Classifier()
model.compile("adam", tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(x, x.argmax(1), epochs=3, verbose=0)
