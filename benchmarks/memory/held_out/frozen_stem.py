"""A convolutional network whose first layers are frozen."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 32


def build():
    model = keras.Sequential([keras.Input((64, 64, 3))])
    for filters in (32, 32, 48, 48, 64):
        model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
    model.add(layers.GlobalAveragePooling2D())
    model.add(layers.Dense(10, activation="softmax"))
    for layer in model.layers[:2]:
        layer.trainable = False
    model.compile(optimizer="rmsprop", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    inputs = np.random.rand(rows, 64, 64, 3).astype("float32")
    return inputs, np.random.randint(10, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
