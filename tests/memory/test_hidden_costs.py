"""Programs whose step needs more than it first seems to. Each is counted in full, or else the count is incomplete."""

import pytest

from tfmemlint.base.sizes import GIB, MIB
from tfmemlint.runner.estimate import estimate_command
from tfmemlint.runner.request import Request
from walks import IMPORTS, estimate

START = """
import elsewhere
def net(side=64):
    convolution = layers.Conv2D(64, 3, padding="same", activation="relu")
    return keras.Sequential([keras.Input((side, side, 3)), convolution, layers.Flatten(), layers.Dense(10)])
x, y = np.zeros((60000, 64, 64, 3), "float32"), np.zeros((60000, 10), "float32")
data = tf.data.Dataset.from_tensor_slices((x, y))
model = net()
"""
COMPILE = "model.compile('adam', 'mse')\n"
FIT = "model.fit(x, y)\n"
TAPE = """
optimizer = keras.optimizers.Adam()
sums = [tf.Variable(tf.zeros_like(each)) for each in model.trainable_variables]
for images, labels in data.batch(32):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(images) - labels) ** 2)
    gradients = tape.gradient(loss, model.trainable_variables)
"""
GENERATOR = """
def batches():
    for at in range(900):
        yield {}, y
model.fit(batches())
"""
SEQUENCE = """
class Batches(keras.utils.PyDataset):
    size = 64
    def __getitem__(self, at):
        return {}, y
    def on_epoch_end(self):
        {}
model.fit(Batches())
"""
EPOCHS = "size = 8\nfor epoch in range(90):\n    model.fit(x, y, size)\n    if epoch % 5 == 4:\n        "
ANY_SIDE = """
model = keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(8, 3), layers.GlobalMaxPooling2D()])
model.compile("adam", "mse")
"""
PERCEPTUAL = """
vgg = keras.applications.VGG16(include_top=False)
def perceptual(wanted, predicted):
    return keras.ops.mean((vgg(wanted) - vgg(predicted)) ** 2)
class Restorer(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return perceptual(y, y_pred)
image = keras.Input((64, 64, 3))
restored = layers.Conv2D(3, 3, padding="same", name="restored")(image)
both = keras.Model(image, [layers.Dense(1, name="score")(restored), restored])
"""


@pytest.mark.parametrize(
    ("source", "batch"),
    [
        ("model.fit(x, y, steps_per_epoch=10)", 6000),
        ("model.fit(x, y, steps_per_epoch=10, validation_split=0.5)", 3000),
        ("x = np.load('x.npy')\nmodel.fit(x, np.load('y.npy'), steps_per_epoch=len(x) // 128)", 128),
        ("model.fit(data.take(10).concatenate(data).batch(4096))", 4096),
        ("for power in range(3, 13):\n    model.fit(x, y, batch_size=2**power)", 4096),
        ("for power in range(12, 2, -1):\n    model.fit(x, y, batch_size=2**power)", 4096),
        ("for start in range(0, 60000, 64):\n    model.train_on_batch(x[start:start + 64], y[start:start + 64])", 64),
        ("for epoch in range(200):\n    model.fit(x, y, batch_size=4096 if epoch == 20 else 8)", 4096),
        ("size = 8\nfor stage in range(100):\n    model.fit(x, y, size)\n    size = 4096", 4096),
        ("size = 64\nfor epoch in range(100):\n    model.fit(x, y, size)\n    if epoch == 9:\n        size //= 2", 64),
        (
            "at = 0\nwhile elsewhere.goes_on():\n    model.train_on_batch(x[at:at + 64], y[at:at + 64])\n    at += 64",
            64,
        ),
        (GENERATOR.format("x[at * 64:(at + 1) * 64]"), 64),
        (SEQUENCE.format("x[at * self.size:(at + 1) * self.size]", "pass"), 64),
        ("model.fit(x, y, 8, validation_data=(x, y))", 8),
        ("def held_out():\n    yield x[:4096], y[:4096]\nmodel.fit(x, y, 8, validation_data=held_out())", 4096),
        ("keras.distribution.set_distribution(keras.distribution.DataParallel())\nmodel.fit(x, y, 512)", 128),
    ],
)
def test_the_batch_is_the_largest_that_one_gpu_gets(tmp_path, source, batch):
    step = estimate(tmp_path, START + COMPILE + source, gpus=4)
    assert (step.batch, step.complete) == (batch, True)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("model.compile(keras.optimizers.SGD(momentum=elsewhere.momentum), 'mse')\n" + FIT, "from `elsewhere`"),
        ("model.compile(keras.optimizers.SGD(**elsewhere.options), 'mse')\n" + FIT, "can't be seen"),
        ("model.compile(**elsewhere.options)\n" + FIT, "can't be seen"),
        (COMPILE + "model.fit(x, y, **elsewhere.options)", "the batch size is unknown"),
        ("tf.config.optimizer.set_experimental_options(elsewhere.options)\n" + COMPILE + FIT, "from `elsewhere`"),
        (
            "import os\nif elsewhere.fast:\n    os.environ['TF_ENABLE_AUTO_MIXED_PRECISION'] = '1'\n" + COMPILE + FIT,
            "from `elsewhere`",
        ),
        (COMPILE + "size = 8\nwhile size < 9000:\n    model.fit(x, y, size)\n    size *= 2", "a loop changes it"),
        (
            ANY_SIDE + "n = 8\nwhile n < 9000:\n    model.fit(np.zeros((9, n, n, 3)), y)\n    n *= 2",
            "a loop changes it",
        ),
        (COMPILE + EPOCHS + "size *= 2", "a later pass"),
        (ANY_SIDE + EPOCHS + "x = np.zeros((9, 999, 999, 3))", "a later pass"),
        ("model.layers[0].trainable = False\n" + COMPILE + EPOCHS + "model.trainable = True", "may unfreeze"),
        (COMPILE + GENERATOR.format("x[: 64 * (at + 1)]"), "a later one may be larger"),
        (COMPILE + SEQUENCE.format("x[: [8, 4096][at]]", "pass"), "a later one may be larger"),
        (COMPILE + SEQUENCE.format("x[: self.size]", "self.size *= 2"), "a later one may be larger"),
        (
            "def rows():\n    yield x[:8]\n    yield x[:4096]\n"
            + COMPILE
            + "model.fit(tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec((None, 64, 64, 3))))",
            "a later one may be larger",
        ),
        (
            "start = end = keras.Input((64, 64, 3))\nfor _ in range(100):\n"
            "    end = layers.concatenate([end, layers.Dense(12)(end)])\n"
            "model = keras.Model(start, end)\n" + COMPILE + FIT,
            "each pass changes a shape",
        ),
        (TAPE + "    elsewhere.update(optimizer, gradients)", "is given its gradients"),
        ("for _ in range(9):\n    keras.ops.mean(model(x[:256])).backward()", "without a tape"),
        ("import jax\nmodel(x[:2])\njax.grad(lambda weights: model.stateless_call(weights, [], x))", "without a tape"),
        (COMPILE + FIT + "large = net(1024)\nlarge.compile('adam', 'mse')\nelsewhere.run(large)", "may train it"),
        (
            "class Thaw(keras.callbacks.Callback):\n    def on_epoch_end(self, epoch, logs):\n"
            "        model.layers[0].trainable = True\n"
            "model.layers[0].trainable = False\n" + COMPILE + "model.fit(x, y, callbacks=[Thaw()])",
            "may unfreeze",
        ),
    ],
)
def test_what_may_need_more_leaves_the_count_incomplete(tmp_path, source, reason):
    (missing,) = estimate(tmp_path, START + source).missing
    assert reason in missing.reason


@pytest.mark.parametrize(("release", "is_complete"), [("2.12", False), ("2.19", True)])
def test_keras_2_trains_what_is_frozen_after_compile(tmp_path, release, is_complete):
    source = START + COMPILE + "model.layers[0].trainable = False\n" + FIT
    assert estimate(tmp_path, source, tensorflow=release).complete is is_complete


def test_a_validation_on_larger_images_is_the_fullest_step(tmp_path):
    step = estimate(
        tmp_path, START + ANY_SIDE + "model.fit(x, y, 8, validation_data=(np.zeros((9, 1026, 1026, 3)), y))"
    )
    assert step.largest_output == 1024 * 1024 * 8 * 4


def test_a_gradient_by_the_input_keeps_the_activations(tmp_path):
    saliency = "images = tf.constant(x[:900])\nwith tf.GradientTape() as tape:\n    scores = model(images)\n"
    step = estimate(tmp_path, START + COMPILE + FIT + saliency + "tape.gradient(scores, images)")
    assert (step.batch, step.trainable_parameters, step.complete) == (900, 0, True)
    assert step.activations >= 64 * 64 * 64 * 4


@pytest.mark.parametrize(("models", "verdict"), [(2, "safe"), (12, "unknown")])
def test_a_step_must_fit_beside_the_other_models(tmp_path, models, verdict):
    source = f"for model in [net(384) for _ in range({models})]:\n    {COMPILE}    model.fit(x, y, 2)"
    assert estimate(tmp_path, START + source, gpu="T4").verdict(15 * GIB) == verdict


@pytest.mark.parametrize(
    ("comment", "verdict"), [("", "unknown"), ("# tfmemlint: ignore[oversized-prediction]", "safe")]
)
def test_an_error_that_check_finds_outside_the_steps_is_no_fit(tmp_path, comment, verdict):
    features = f"keras.Model(model.inputs, model.layers[0].output).predict(x)  {comment}"
    (script := tmp_path / "train.py").write_text(IMPORTS + START + COMPILE + FIT + features)
    sized = estimate_command(Request([str(script)], {"gpu": "T4"}, cache=False), ())
    assert sized.estimate.verdict(sized.budget) == verdict


def test_a_trained_model_may_be_handed_on(tmp_path):
    assert estimate(tmp_path, START + COMPILE + FIT + "elsewhere.upload(model)").complete


def test_a_value_from_outside_the_project_can_be_assumed(tmp_path):
    source = START + "model.add(layers.Dense(elsewhere.classes))  {}\n" + COMPILE + FIT
    assert estimate(tmp_path, source.format("")).missing[0].assume == "elsewhere.classes"
    assert estimate(tmp_path, source.format("# tfmemlint: assume elsewhere.classes=5")).complete


@pytest.mark.parametrize(
    ("source", "slots"),
    [
        ("model.compile(keras.optimizers.RMSprop(0.1, 0.9, 0.9), 'mse')\n" + FIT, 2),
        (
            TAPE + "    for total, gradient in zip(sums, gradients):\n        total.assign_add(gradient)\n"
            "    optimizer.apply_gradients(zip(sums, model.trainable_variables))",
            3,
        ),
    ],
)
def test_the_slots_for_each_weight(tmp_path, source, slots):
    step = estimate(tmp_path, START + source)
    assert (step.slots, step.complete) == (slots * step.weights, True)


@pytest.mark.parametrize(
    "source",
    [
        "model = both\nmodel.compile('adam', ['mse', perceptual])",
        "model = both\nmodel.compile('adam', {'restored': perceptual, 'score': 'mse'})",
        "model = Restorer(image, restored)\nmodel.compile('adam')",
    ],
)
def test_a_model_within_a_loss_counts(tmp_path, source):
    assert estimate(tmp_path, f"{START}{PERCEPTUAL}{source}\n{FIT}").weights > 56 * MIB


def test_a_searched_stride_counts_at_its_smallest(tmp_path):
    source = """
import keras_tuner
def build(hp):
    window = layers.Conv2D(8, 1, strides=hp.Choice("stride", [4, 1]))
    model = keras.Sequential([keras.Input((64, 64, 3)), window, layers.MaxPooling2D(hp.Int("pool", 2, 4))])
    model.add(layers.Flatten())
    model.add(layers.Dense(1, use_bias=False))
    model.compile("adam", "mse")
    return model
keras_tuner.RandomSearch(build).search(x, y)
"""
    assert estimate(tmp_path, START + source).parameters == 4 * 8 + 32 * 32 * 8


@pytest.mark.parametrize(("pin", "weights"), [("keras==2.2.4", 3 * 2 * 3 * 8), ("tensorflow==2.12.0", 3 * 3 * 3 * 8)])
def test_a_convolutions_third_number_is_a_stride_from_keras_2_4_on(tmp_path, pin, weights):
    (tmp_path / "requirements.txt").write_text(pin)
    source = "model = keras.Sequential([keras.Input((9, 9, 3)), layers.Conv2D(8, 3, 2, use_bias=False)])\n"
    assert estimate(tmp_path, source + COMPILE).parameters == weights


@pytest.mark.parametrize(
    ("gpu", "batch", "is_told"), [("V100", 9000, True), ("V100", 32, False), ("V100 32GB", 9000, False)]
)
def test_a_card_that_has_a_smaller_twin_says_so_where_it_matters(tmp_path, gpu, batch, is_told):
    step = estimate(tmp_path, f"{START}{COMPILE}model.fit(x, y, {batch})", gpu=gpu)
    assert any("also sold with 16 GiB" in note for note in step.notes) == is_told


def test_an_optimizer_that_is_assigned_counts_until_the_next_compile(tmp_path):
    plain, assign = "model.compile('sgd', 'mse')\n", "model.optimizer = keras.optimizers.Adam()\n"
    sources = (COMPILE, plain + assign, plain, assign + plain)
    adam, replaced, sgd, compiled_last = (estimate(tmp_path, START + each + FIT).total for each in sources)
    assert replaced == adam > sgd == compiled_last


PAIRS = "tf.reduce_mean(tf.tile(tf.expand_dims({}, 1), [1, 2**21, 1]))"  # 2.5 GiB for 32 rows of 10
OWN_MODEL = """
class Own(keras.Model):
    def __init__(self):
        super().__init__()
        self.net = net()
    def call(self, images, training=False):
        scores = self.net(images)
        return scores if training or {plain} else scores + {pairs}
    def {step}(self, batch):
        {body}
model = Own()
model.compile("adam", "mse")
"""


def own_model(step="unused", body="pass", plain=True):
    return OWN_MODEL.format(step=step, body=body, plain=plain, pairs=PAIRS.format("scores"))


@pytest.mark.parametrize(
    ("setup", "costly", "cheap"),
    [
        (
            f"def pairs(wanted, predicted):\n    return {PAIRS.format('predicted')}\n",
            "model.compile('adam', 'mse', metrics=['mae', pairs])\n" + FIT,
            "model.compile('adam', 'mse', metrics=['mae'])\n" + FIT,
        ),
        (
            "class Pairs(keras.metrics.Metric):\n    def update_state(self, wanted, predicted, sample_weight=None):\n"
            f"        self.total.assign_add({PAIRS.format('predicted')})\n"
            "model.compile('adam', 'mse', metrics=[Pairs()])\n",
            "model.evaluate(x, y)",
            "model.predict(x)",
        ),
        (
            own_model("test_step", f"self.tracker.update_state({PAIRS.format('self(batch[0])')})"),
            "model.fit(x, y, validation_data=(x, y))",
            FIT,
        ),
        (
            own_model("predict_step", f"return {PAIRS.format('self(batch)')}"),
            "model.predict(x)",
            "model.evaluate(x, y)",
        ),
        (own_model(plain=False), "model.fit(x, y, validation_split=0.1)", FIT),
    ],
    ids=["metric function", "metric class", "test_step", "predict_step", "inference path"],
)
def test_the_programs_own_code_counts_where_keras_runs_it(tmp_path, setup, costly, cheap):
    with_it, without = (estimate(tmp_path, START + setup + run) for run in (costly, cheap))
    assert without.total < GIB < 2.5 * GIB <= with_it.total < 3 * GIB


@pytest.mark.parametrize(
    "source",
    [
        "size = 8\ntry:\n    import horovod\nexcept ImportError:\n    horovod = None\n    size = 4096\n",
        "try:\n    import horovod\n    size = 8\nexcept ImportError:\n    size = 4096\n",
        "size = 8\ntry:\n    import horovod\nexcept ImportError: size *= 512\n",
        "many = True\ntry:\n    import horovod\nexcept ImportError:\n    many = False\nsize = 8 if many else 4096\n",
    ],
)
def test_a_failed_import_may_raise_the_batch(tmp_path, source):
    result = estimate(tmp_path, START + COMPILE + source + "model.fit(x, y, size)")
    assert result.missing or result.batch == 4096
