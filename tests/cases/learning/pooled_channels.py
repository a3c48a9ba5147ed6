import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(7)
y = np.random.randint(0, 3, 600)
x = (np.random.normal(size=(600, 6, 3)) + 2 * np.eye(3)[y][:, None]).astype("float32")
model = keras.Sequential([
    keras.Input((6, 3)),
    layers.Dense(8),
    layers.LayerNormalization(center=False, scale=False),
    layers.GlobalAveragePooling1D(data_format="channels_first"),
    layers.Dense(3, "softmax"),
])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
