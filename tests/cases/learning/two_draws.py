import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(2)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        inputs = x[np.random.randint(0, len(x), 48)]
        labels = y[np.random.randint(0, len(y), 48)]
        return inputs, labels


model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4, "softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(Batches(), epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
