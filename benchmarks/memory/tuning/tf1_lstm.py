"""A TensorFlow 1 graph of stacked LSTM cells."""

import numpy as np
import tensorflow as tf

BATCH_SIZE = 64


def build():
    frames = tf.placeholder(tf.float32, [None, 100, 40], name="frames")
    labels = tf.placeholder(tf.int32, [None, 100], name="labels")
    cell = tf.nn.rnn_cell.MultiRNNCell([tf.nn.rnn_cell.LSTMCell(128) for _ in range(2)])
    outputs, _ = tf.nn.dynamic_rnn(cell, frames, dtype=tf.float32)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, tf.layers.dense(outputs, 30))
    return tf.train.AdamOptimizer().minimize(loss)


def data(rows):
    return {"frames:0": np.random.rand(rows, 100, 40), "labels:0": np.random.randint(30, size=(rows, 100))}


if __name__ == "__main__":
    train_op = build()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(4):
            session.run(train_op, feed_dict=data(BATCH_SIZE))
