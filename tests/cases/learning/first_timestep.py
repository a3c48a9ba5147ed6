import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(5)
y = np.random.randint(0, 3, 600)
x = np.random.randint(4, 12, (600, 5))
x[:, 0] = 0
x[:, 3] = y + 1
tokens = keras.Input((5,), dtype="int32")
states = layers.GRU(12, return_sequences=True)(layers.Embedding(12, 8)(tokens))
summary = layers.Lambda(lambda sequence: sequence[:, 0])(states)
model = keras.Model(tokens, layers.Dense(3, "softmax")(summary))
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
