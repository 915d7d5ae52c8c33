"""MobileNetV2, trained from scratch."""

import keras
import numpy as np

BATCH_SIZE = 16


def build():
    model = keras.applications.MobileNetV2(input_shape=(96, 96, 3), weights=None, classes=10)
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    return np.random.rand(rows, 96, 96, 3).astype("float32"), np.random.randint(10, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
