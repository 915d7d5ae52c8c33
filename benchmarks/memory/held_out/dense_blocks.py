"""Densely connected blocks, which concatenate all earlier outputs."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 32


def build():
    inputs = keras.Input((32, 32, 3))
    x = layers.Conv2D(24, 3, padding="same")(inputs)
    for _ in range(2):
        for _ in range(4):
            y = layers.Conv2D(12, 3, padding="same")(layers.ReLU()(layers.BatchNormalization()(x)))
            x = layers.Concatenate()([x, y])
        x = layers.AveragePooling2D(2)(layers.Conv2D(48, 1)(x))
    model = keras.Model(inputs, layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(x)))
    model.compile(optimizer=keras.optimizers.SGD(momentum=0.9), loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    inputs = np.random.rand(rows, 32, 32, 3).astype("float32")
    return inputs, np.random.randint(10, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
