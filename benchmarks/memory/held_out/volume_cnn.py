"""Three-dimensional convolutions over a scan."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 16


def build():
    model = keras.Sequential([keras.Input((32, 32, 32, 1))])
    for filters in (16, 32, 64):
        model.add(layers.Conv3D(filters, 3, padding="same", activation="relu"))
        model.add(layers.MaxPooling3D(2))
        model.add(layers.BatchNormalization())
    model.add(layers.GlobalAveragePooling3D())
    model.add(layers.Dense(1, activation="sigmoid"))
    model.compile(optimizer="adam", loss="binary_crossentropy")
    return model


def data(rows):
    inputs = np.random.rand(rows, 32, 32, 32, 1).astype("float32")
    return inputs, np.random.rand(rows, 1).astype("float32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
