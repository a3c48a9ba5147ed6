import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(25)
x = np.random.normal(size=(768, 6)).astype("float32")
y = (x @ np.random.normal(size=6)).astype("float32")
y += np.random.normal(size=768).astype("float32")
model = keras.Sequential([keras.Input((6,)), layers.Dense(1, use_bias=False)])
model.set_weights([np.linalg.lstsq(x, y, rcond=None)[0][:, None]])
model.compile(keras.optimizers.SGD(0.01), "mse")
history = model.fit(x, y, batch_size=48, epochs=4, verbose=0).history
print({name: values[-1] for name, values in history.items()})
