"""A subclassed stack of plain convolutions."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 32
INPUT_SHAPE = "48,48,3"


class Vgg(keras.Model):
    def __init__(self):
        super().__init__()
        self.convolutions = [layers.Conv2D(n, 3, padding="same", activation="relu") for n in (32, 32, 64, 64, 128, 128)]
        self.pool = layers.MaxPooling2D()
        self.flatten = layers.Flatten()
        self.hidden = layers.Dense(256, activation="relu")
        self.classifier = layers.Dense(100, activation="softmax")

    def call(self, x):
        for index, convolution in enumerate(self.convolutions):
            x = convolution(x)
            if index % 2:
                x = self.pool(x)
        return self.classifier(self.hidden(self.flatten(x)))


def build():
    model = Vgg()
    model.compile(optimizer="sgd", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    return np.random.rand(rows, 48, 48, 3).astype("float32"), np.random.randint(100, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
