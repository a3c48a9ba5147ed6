import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(22)
x = np.random.normal(size=(768, 8)).astype("float32")
y = np.argmax(x @ np.random.normal(size=(8, 4)), axis=1)
model = keras.Sequential([keras.Input((8,)), layers.Dense(24, "relu"), layers.Dense(4, "softmax")])
schedule = keras.optimizers.schedules.CosineDecay(0.0, 400, warmup_target=0.003, warmup_steps=400)
model.compile(keras.optimizers.Adam(schedule), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=48, epochs=30, verbose=0).history
print({name: values[-1] for name, values in history.items()})
