import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(17)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)
model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4, "softmax")])
optimizer = keras.optimizers.AdamW(0.01, weight_decay=50.0)
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
