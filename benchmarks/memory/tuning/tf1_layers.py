"""A TensorFlow 1 graph of `tf.layers`."""

import numpy as np
import tensorflow as tf

BATCH_SIZE = 64


def build():
    images = tf.placeholder(tf.float32, [None, 32, 32, 3], name="images")
    labels = tf.placeholder(tf.int32, [None], name="labels")
    x = images
    for filters in (32, 64, 128):
        x = tf.layers.conv2d(x, filters, 3, padding="same", activation=tf.nn.relu)
        x = tf.layers.conv2d(x, filters, 3, padding="same", activation=tf.nn.relu)
        x = tf.layers.max_pooling2d(x, 2, 2)
    x = tf.layers.dense(tf.layers.flatten(x), 256, activation=tf.nn.relu)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, tf.layers.dense(x, 10))
    return tf.train.AdamOptimizer().minimize(loss)


def data(rows):
    return {"images:0": np.random.rand(rows, 32, 32, 3), "labels:0": np.random.randint(10, size=rows)}


if __name__ == "__main__":
    train_op = build()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(4):
            session.run(train_op, feed_dict=data(BATCH_SIZE))
