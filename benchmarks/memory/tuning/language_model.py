"""A small transformer whose logits are its largest tensor."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 16


def build():
    tokens = keras.Input((64,), dtype="int32")
    x = layers.Embedding(8000, 96)(tokens)
    for _ in range(2):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(3, 32)(y, y, use_causal_mask=True)
        x = x + layers.Dense(96)(layers.Dense(384, activation="gelu")(layers.LayerNormalization()(x)))
    model = keras.Model(tokens, layers.Dense(8000)(x))
    model.compile(optimizer="adamw", loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def data(rows):
    return np.random.randint(8000, size=(rows, 64), dtype="int32"), np.random.randint(
        8000, size=(rows, 64), dtype="int32"
    )


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
