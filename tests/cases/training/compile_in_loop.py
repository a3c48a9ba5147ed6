import keras
import numpy as np

keras.utils.set_random_seed(0)
x = np.random.normal(size=(16, 2)).astype("float32")
y = 0.3 * x[:, :1]
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
for _ in range(6):
    model.compile(keras.optimizers.RMSprop(0.1), "mse")
    model.train_on_batch(x, y)
