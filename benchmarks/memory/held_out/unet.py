"""A U-Net with three levels."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 16


def convolve_twice(x, filters):
    x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
    return layers.Conv2D(filters, 3, padding="same", activation="relu")(x)


def build():
    inputs = keras.Input((64, 64, 3))
    x, skips = inputs, []
    for filters in (16, 32, 64):
        x = convolve_twice(x, filters)
        skips.append(x)
        x = layers.MaxPooling2D()(x)
    x = convolve_twice(x, 128)
    for filters in (64, 32, 16):
        x = layers.Conv2DTranspose(filters, 2, strides=2)(x)
        x = convolve_twice(layers.Concatenate()([x, skips.pop()]), filters)
    model = keras.Model(inputs, layers.Conv2D(1, 1, activation="sigmoid")(x))
    model.compile(optimizer="adam", loss="binary_crossentropy")
    return model


def data(rows):
    return np.random.rand(rows, 64, 64, 3).astype("float32"), np.random.rand(rows, 64, 64, 1).astype("float32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
