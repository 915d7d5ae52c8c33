"""A convolutional autoencoder with transposed convolutions."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 32


def build():
    model = keras.Sequential([keras.Input((96, 96, 3))])
    for filters in (32, 64, 128):
        model.add(layers.Conv2D(filters, 3, strides=2, padding="same", activation="relu"))
    for filters in (64, 32, 16):
        model.add(layers.Conv2DTranspose(filters, 3, strides=2, padding="same", activation="relu"))
    model.add(layers.Conv2D(3, 3, padding="same", activation="sigmoid"))
    model.compile(optimizer="adam", loss="mse")
    return model


def data(rows):
    inputs = np.random.rand(rows, 96, 96, 3).astype("float32")
    return inputs, inputs


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
