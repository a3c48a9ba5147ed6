import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(41)
stream = np.random.normal(size=(31, 32, 1, 1)).astype("float32")
data = tf.data.Dataset.from_tensor_slices((stream[1:], stream[:-1, :, 0]))
data = data.shuffle(30)
memory = keras.layers.SimpleRNN(12, stateful=True)
model = keras.Sequential([keras.Input(batch_shape=(32, 1, 1)), memory, keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.04), "mse")
print(model.fit(data, shuffle=False, verbose=0).history)
