"""ResNet50 from `keras.applications`."""

import keras
import numpy as np

BATCH_SIZE = 16


def build():
    model = keras.applications.ResNet50(weights=None, input_shape=(96, 96, 3), classes=20)
    model.compile(optimizer=keras.optimizers.SGD(momentum=0.9), loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    inputs = np.random.rand(rows, 96, 96, 3).astype("float32")
    return inputs, np.random.randint(20, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
