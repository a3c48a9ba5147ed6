import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(28)
x = np.random.randint(0, 50, (640, 6))
y = np.random.randint(0, 2, len(x))
model = keras.Sequential([keras.Input((6,)), layers.Embedding(50, 8), layers.GlobalAveragePooling1D(), layers.Dense(2, "softmax")])
model.compile(keras.optimizers.Adam(0.001), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
