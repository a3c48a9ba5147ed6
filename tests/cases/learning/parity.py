import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(31)
x = np.random.choice([-1.0, 1.0], (1024, 8)).astype("float32")
y = (np.prod(x[:, :5], axis=1) > 0).astype("int32")
model = keras.Sequential([keras.Input((8,)), layers.Dense(48, "relu"), layers.Dense(2, "softmax")])
model.compile(keras.optimizers.Adam(0.004), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=30, verbose=0).history
print({name: values[-1] for name, values in history.items()})
