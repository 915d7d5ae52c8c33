"""Residual convolutions at full resolution, and then upsampling."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 16


def build():
    image = keras.Input((48, 48, 3))
    x = first = layers.Conv2D(32, 3, padding="same")(image)
    for _ in range(6):
        y = layers.Conv2D(32, 3, padding="same", activation="relu")(x)
        x = layers.Add()([x, layers.Conv2D(32, 3, padding="same")(y)])
    x = layers.UpSampling2D(2)(layers.Add()([x, first]))
    model = keras.Model(image, layers.Conv2D(3, 3, padding="same")(x))
    model.compile(optimizer="adam", loss="mae")
    return model


def data(rows):
    inputs = np.random.rand(rows, 48, 48, 3).astype("float32")
    return inputs, np.random.rand(rows, 96, 96, 3).astype("float32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
