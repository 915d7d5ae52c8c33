"""Two bidirectional GRUs that classify a text."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 64


def build():
    tokens = keras.Input((100,), dtype="int32")
    x = layers.Embedding(10000, 64)(tokens)
    x = layers.Bidirectional(layers.GRU(64, return_sequences=True))(x)
    x = layers.Bidirectional(layers.GRU(64))(x)
    model = keras.Model(tokens, layers.Dense(4, activation="softmax")(x))
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    inputs = np.random.randint(10000, size=(rows, 100), dtype="int32")
    return inputs, np.random.randint(4, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
