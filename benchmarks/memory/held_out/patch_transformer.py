"""A vision transformer with dropout."""

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 32


def build():
    image = keras.Input((64, 64, 3))
    x = layers.Reshape((64, 128))(layers.Conv2D(128, 8, strides=8)(image))
    for _ in range(4):
        y = layers.LayerNormalization()(x)
        x = layers.Add()([x, layers.MultiHeadAttention(4, 32)(y, y)])
        y = layers.Dense(256, activation="gelu")(layers.LayerNormalization()(x))
        x = layers.Add()([x, layers.Dropout(0.1)(layers.Dense(128)(y))])
    model = keras.Model(image, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))
    model.compile(optimizer="adamw", loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def data(rows):
    inputs = np.random.rand(rows, 64, 64, 3).astype("float32")
    return inputs, np.random.randint(10, size=rows, dtype="int32")


if __name__ == "__main__":
    x, y = data(4 * BATCH_SIZE)
    build().fit(x, y, batch_size=BATCH_SIZE)
