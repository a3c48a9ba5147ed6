import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(4)
y = np.random.randint(0, 3, 600)
images = (np.random.randint(0, 100, (600, 5, 5, 3)) + 120 * np.eye(3)[y][:, None, None]).astype("int32")
data = tf.data.Dataset.from_tensor_slices((images, y)).shuffle(600)
data = data.map(lambda image, label: (tf.cast(image // 255, tf.float32), label))
model = keras.Sequential([keras.Input((5, 5, 3)), layers.Flatten(), layers.Dense(3, "softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(data.batch(40), epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
