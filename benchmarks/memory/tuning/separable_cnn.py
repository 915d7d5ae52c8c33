"""Separable convolutions with batch normalisation."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 32


def build():
    inputs = keras.Input((64, 64, 3))
    x = layers.Conv2D(32, 3, strides=2, padding="same")(inputs)
    for filters in (64, 128, 256):
        for _ in range(2):
            x = layers.SeparableConv2D(filters, 3, padding="same")(x)
            x = layers.Activation("relu")(layers.BatchNormalization()(x))
        x = layers.MaxPooling2D()(x)
    model = keras.Model(inputs, layers.Dense(5, activation="softmax")(layers.GlobalAveragePooling2D()(x)))
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    return np.random.rand(rows, 64, 64, 3).astype("float32"), np.random.randint(5, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
