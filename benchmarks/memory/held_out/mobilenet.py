"""MobileNet, trained from scratch in Keras 2."""

import numpy as np
import tf_keras as keras

BATCH_SIZE = 16


def build():
    model = keras.applications.MobileNet(input_shape=(128, 128, 3), weights=None, classes=10)
    model.compile(optimizer="rmsprop", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    return np.random.rand(rows, 128, 128, 3).astype("float32"), np.random.randint(10, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
