import tempfile

import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
layers = [keras.layers.LSTM(3), keras.layers.BatchNormalization(), keras.layers.Dense(4, "relu"), keras.layers.Dense(1)]
model = keras.Sequential([keras.Input((4, 2)), *layers])
with tempfile.TemporaryDirectory() as folder:
    model.export(folder, verbose=False)
    loaded = tf.saved_model.load(folder)
x = tf.random.normal((5, 4, 2))
with tf.GradientTape() as tape:
    tape.watch(x)
    score = tf.reduce_sum(loaded.serve(x))
print(tape.gradient(score, x))
