"""An LSTM that tags each token."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 64


def build():
    model = keras.Sequential(
        [
            keras.Input((80,), dtype="int32"),
            layers.Embedding(2000, 64),
            layers.LSTM(128, return_sequences=True),
            layers.Dense(12, activation="softmax"),
        ]
    )
    model.compile(optimizer="rmsprop", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    return np.random.randint(2000, size=(rows, 80), dtype="int32"), np.random.randint(
        12, size=(rows, 80), dtype="int32"
    )


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
