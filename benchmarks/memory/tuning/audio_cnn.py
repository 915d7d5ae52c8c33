"""One-dimensional convolutions over a waveform."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 32


def build():
    model = keras.Sequential([keras.Input((4096, 1))])
    for filters in (32, 64, 64, 128):
        model.add(layers.Conv1D(filters, 9, padding="same"))
        model.add(layers.BatchNormalization())
        model.add(layers.ReLU())
        model.add(layers.MaxPooling1D(4))
    model.add(layers.Flatten())
    model.add(layers.Dense(8, activation="softmax"))
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    return np.random.rand(rows, 4096, 1).astype("float32"), np.random.randint(8, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
