"""A TensorFlow 1 graph that reads tokens in both directions."""

import numpy as np
import tensorflow as tf

BATCH_SIZE = 64


def build():
    tokens = tf.placeholder(tf.int32, [None, 60], name="tokens")
    labels = tf.placeholder(tf.int32, [None, 60], name="labels")
    embedded = tf.nn.embedding_lookup(tf.get_variable("table", [5000, 100]), tokens)
    cells = tf.nn.rnn_cell.GRUCell(150), tf.nn.rnn_cell.GRUCell(150)
    outputs, _ = tf.nn.bidirectional_dynamic_rnn(cells[0], cells[1], embedded, dtype=tf.float32)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, tf.layers.dense(tf.concat(outputs, 2), 9))
    return tf.train.RMSPropOptimizer(0.001).minimize(loss)


def data(rows):
    return {"tokens:0": np.random.randint(5000, size=(rows, 60)), "labels:0": np.random.randint(9, size=(rows, 60))}


if __name__ == "__main__":
    train_op = build()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(4):
            session.run(train_op, feed_dict=data(BATCH_SIZE))
