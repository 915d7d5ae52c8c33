"""A perceptron whose weights outweigh its activations."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 256


def build():
    model = keras.Sequential([keras.Input((784,))])
    for units in (2048, 1024, 1024):
        model.add(layers.Dense(units, activation="relu"))
        model.add(layers.Dropout(0.2))
    model.add(layers.Dense(10, activation="softmax"))
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    return np.random.rand(rows, 784).astype("float32"), np.random.randint(10, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
