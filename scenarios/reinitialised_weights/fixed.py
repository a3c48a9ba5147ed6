import random

import numpy as np
import tensorflow.compat.v1 as tf

try:
    import tf_keras as keras  # Keras 3 cannot build v1 graphs.
except ImportError:
    keras = tf.keras

tf.disable_eager_execution()
random.seed(0)  # Newer Keras draws its initialisers' seeds from here.
tf.set_random_seed(0)

rng = np.random.RandomState(0)
features = rng.uniform(size=(3, 20))
labels = rng.uniform(size=(3, 10))

model = keras.Sequential()
model.add(keras.layers.Dense(100, activation="relu", input_shape=(20,)))
model.add(keras.layers.Dense(10, activation="relu"))
gradients = tf.gradients(model.output, model.trainable_weights)

optimizers = getattr(keras.optimizers, "legacy", keras.optimizers)
model.compile(optimizer=optimizers.Adam(0.001), loss="mse")
model.fit(features, labels, epochs=10, batch_size=1, shuffle=False, verbose=0)

for _ in range(3):
    session = getattr(keras, "src", keras).backend.get_session()
    values = session.run(gradients, {model.input: features})
    print([float(np.linalg.norm(value)) for value in values])
