import keras
import numpy as np

keras.utils.set_random_seed(0)
x = np.random.normal(size=(16, 3)).astype("float32")
fixed = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh")])


class Curiosity(keras.Model):
    def __init__(self):
        super().__init__()
        self.predictor = keras.layers.Dense(4)

    def call(self, states):
        return self.predictor(states) - fixed(states)


model = Curiosity()
model.compile("adam", "mse")
model.fit(x, np.zeros((16, 4)), epochs=5, verbose=0)
