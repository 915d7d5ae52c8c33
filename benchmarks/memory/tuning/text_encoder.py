"""A transformer encoder that classifies text."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 16


def build():
    tokens = keras.Input((128,), dtype="int32")
    x = layers.Embedding(5000, 128)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, activation="relu")(x)))
    model = keras.Model(tokens, layers.Dense(2, activation="softmax")(layers.GlobalAveragePooling1D()(x)))
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")
    return model


def data(rows):
    return np.random.randint(5000, size=(rows, 128), dtype="int32"), np.random.randint(2, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
