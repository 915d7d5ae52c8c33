"""A TensorFlow 1 graph of `tf.nn` calls and its own variables."""

import numpy as np
import tensorflow as tf

BATCH_SIZE = 64


def build():
    images = tf.placeholder(tf.float32, [None, 48, 48, 3], name="images")
    labels = tf.placeholder(tf.int32, [None], name="labels")
    x, channels = images, 3
    for index, filters in enumerate((32, 48, 96, 96)):
        with tf.variable_scope(f"conv{index}"):
            kernel = tf.get_variable("kernel", [5, 5, channels, filters])
            bias = tf.get_variable("bias", [filters])
            x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, [1, 1, 1, 1], "SAME"), bias))
            x = tf.nn.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
        channels = filters
    logits = tf.matmul(tf.reshape(x, [-1, 3 * 3 * 96]), tf.get_variable("classifier", [3 * 3 * 96, 10]))
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
    return tf.train.MomentumOptimizer(0.01, 0.9).minimize(loss)


def data(rows):
    return {"images:0": np.random.rand(rows, 48, 48, 3), "labels:0": np.random.randint(10, size=rows)}


if __name__ == "__main__":
    train_op = build()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(4):
            session.run(train_op, feed_dict=data(BATCH_SIZE))
