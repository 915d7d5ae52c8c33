import json
import subprocess
import sys
import venv

import pytest

KERAS = """
import sys
{imports}

def build():
    filters = int(sys.argv[1])
    model = keras.Sequential([
        keras.layers.Conv2D(filters, 3, padding="same", activation="relu", input_shape=(32, 32, 3), name="wide"),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax", name="head"),
    ])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model
"""
GRAPH = """
import tensorflow as tf

def build():
    x = tf.placeholder(tf.float32, [{batch}, 1000])
    losses = []
    for index, part in enumerate(tf.split(x, {towers})):
        with tf.device("/gpu:%d" % index), tf.variable_scope("net", reuse=index > 0):
            hidden = tf.layers.dense(part, 300, tf.nn.relu, name="hidden")
            losses.append(tf.reduce_mean(tf.layers.dense(hidden, 1, name="out")))
    return tf.add_n(losses)
"""
SUBCLASSED = """
import keras

class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.recurrent = keras.layers.GRU(64)

    def call(self, x):
        return self.recurrent(x)

def build():
    return Net()
"""
TWO_HEADS = """
import keras

def build():
    words, image = keras.Input((10,), dtype="int32"), keras.Input((20,))
    both = keras.layers.Concatenate()([keras.layers.Flatten()(keras.layers.Embedding(100, 4)(words)), image])
    heads = [keras.layers.Dense(3, name="kind")(both), keras.layers.Dense(1, name="price")(both)]
    model = keras.Model({"words": words, "image": image}, heads)
    model.compile("sgd", {"price": "mse", "kind": "sparse_categorical_crossentropy"})
    return model
"""


@pytest.fixture
def estimate(tmp_path):
    def run(source, python, *arguments, target="net:build"):
        (tmp_path / "net.py").write_text(source)
        command = [sys.executable, "-m", "tfmemlint", "estimate", "--build", target, "--python", python, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def parsed(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("python", "imports"),
    [
        ("tf2_python", "import keras"),
        ("tf2_python", "import tf_keras as keras"),
        ("tf1_python", "import keras"),
        ("tf1_python", "from tensorflow import keras"),
    ],
)
def test_a_keras_model(estimate, request, python, imports):
    options = "--output-format", "json", "--gpu", "T4", "--batch-size", "64", "--", "16"
    result = parsed(estimate(KERAS.format(imports=imports), request.getfixturevalue(python), *options))
    weights, feature_map = 4 * (28 * 16 + 16 * 1024 * 10 + 10), 4 * 16 * 1024
    assert result["weights_bytes"] == pytest.approx(weights, abs=64)
    assert result["optimizer_bytes"] == pytest.approx(2 * weights, abs=64)
    assert 2 * feature_map < result["activations_bytes_per_sample"] < 2.5 * feature_map
    assert [layer["name"] for layer in result["layers"]] == ["wide", "head"]
    assert (result["verdict"], result["unknown"]) == ("safe", 0)


@pytest.mark.tensorflow
@pytest.mark.parametrize(("batch", "towers", "per_gpu"), [(None, 1, None), (48, 1, 48), (None, 2, None), (48, 2, 24)])
def test_a_graph(estimate, tf1_python, batch, towers, per_gpu):
    result = parsed(estimate(GRAPH.format(batch=batch, towers=towers), tf1_python, "--output-format", "json"))
    assert (result["weights_bytes"], result["batch_per_gpu"], result["replicas"]) == (4 * 300_601, per_gpu, towers)
    assert result["layers"][0] == {"name": "net/hidden", "weights": 4 * 300_300, "activations": 1200, "shape": [300]}
    assert "Adam is assumed" in result["notes"][0]


@pytest.mark.tensorflow
def test_a_subclassed_model_needs_its_input_shape(estimate, tf2_python):
    assert "--input-shape" in estimate(SUBCLASSED, tf2_python).stderr
    result = parsed(estimate(SUBCLASSED, tf2_python, "--input-shape", "50,8", "--output-format", "json"))
    assert result["layers"][0]["activations"] > 4 * 4 * 50 * 64  # at least the state and the gates of each pass


@pytest.mark.tensorflow
def test_several_inputs_and_losses_by_name(estimate, tf2_python):
    assert parsed(estimate(TWO_HEADS, tf2_python, "--output-format", "json"))["weights_bytes"] == 4 * (400 + 61 * 4)


@pytest.mark.tensorflow
def test_the_users_own_error_is_shown(estimate, tf1_python):
    result = estimate("def build():\n    return {}['units']\n", tf1_python)
    assert result.returncode == 2
    assert "net.py\", line 2, in build\n    return {}['units']\nKeyError: 'units'" in result.stderr
    assert "child.py" not in result.stderr


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "net has no function 'build'"),
        ("def build(): return 3", "returned int"),
        ("import os; os._exit(9)", "status 9"),
    ],
)
def test_no_model(estimate, tf1_python, source, message):
    result = estimate(source, tf1_python)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.tensorflow
def test_the_time_limit(estimate, tf1_python):
    assert "not built within 1 s" in estimate("while True: pass", tf1_python, "--timeout", "1").stderr


def test_without_tensorflow_it_says_how_to_install_it(estimate, tmp_path):
    builder = venv.EnvBuilder()
    builder.create(tmp_path / "bare")
    result = estimate("", builder.ensure_directories(tmp_path / "bare").env_exe)
    assert result.returncode == 2
    assert "pip install 'tfmemlint[tensorflow]'" in result.stderr


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        ("net", (), "module:function"),
        ("absent.py:build", (), "no such file"),
        ("net:build", (), "can't be run"),
        ("net:build", ("--input-shape", "3,-1"), "224,224,3"),
        ("net:build", ("--gpu", "T5"), "V100"),
    ],
)
def test_wrong_usage(estimate, target, arguments, message):
    result = estimate("", "no-such-python", *arguments, target=target)
    assert result.returncode == 2
    assert message in result.stderr


LOOPS = {
    "tf1_python": """
import tensorflow as tf

def build():
    frames = tf.placeholder(tf.float32, [None, 50, 8])
    return tf.reduce_mean(tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(32), frames, dtype=tf.float32)[0])
""",
    "tf2_python": """
import tf_keras as keras

def build():
    return keras.Sequential([keras.Input((50, 8)), keras.layers.LSTM(32)])
""",
}


@pytest.mark.tensorflow
@pytest.mark.parametrize("python", LOOPS)
def test_a_recurrent_layer_keeps_its_gates_for_every_time_step(estimate, request, python):
    options = "--batch-size", "1000", "--output-format", "json"
    result = parsed(estimate(LOOPS[python], request.getfixturevalue(python), *options))
    history = 1000 * 50 * 32 * 4
    assert 4 * history < result["total_bytes"] < 12 * history
