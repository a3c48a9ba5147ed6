import keras
import numpy as np

keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 4)).astype("float32")


class Block:
    def __init__(self, width):
        self.dense = keras.layers.Dense(width, "tanh")


class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.blocks = [Block(6), Block(6)]
        self.head = keras.layers.Dense(1)

    def call(self, batch):
        for block in self.blocks:
            batch = block.dense(batch)
        return self.head(batch)


model = Net()
model.compile(keras.optimizers.Adam(0.03), "mse")
model.fit(x, np.sin(2 * x[:, :1]), batch_size=2, epochs=5, verbose=0)
