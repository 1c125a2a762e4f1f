"""Detaching, copying a view, and the edits for TensorFlow."""

import pytest

GRAPH = {"known": "KeptGraph", "keeps": "Tensor keeps alive its autograd graph"}
VIEW = {"keeps": "ndarray keeps alive the array that it is a view of"}
TOTAL = "total = 0\ndef step():\n    global total\n    loss = model(x)  #!\n    total += loss\n"


@pytest.mark.parametrize(
    ("text", "holder", "expected"),
    [
        (TOTAL + "def f(): return float(total / n)", "m.total", "total += loss.detach()"),
        (TOTAL + "print(f'{total / n:.3f}', total.item())", "m.total", "total += loss.detach()"),
        (TOTAL + "print('%.3f' % total)", "m.total", "total += loss.detach()"),
        ("log = []\nlog.append(h[0])  #!\nlen(log)", "m.log", "h[0].detach().clone())"),
        (TOTAL + "    loss.backward()", "m.total", "total += loss.detach()"),
        (TOTAL + "    return total\nprint(float(step()))", "m.total", "total += loss.detach()"),
        (TOTAL.replace("+= loss", "+= loss * n"), "m.total", "total += (loss * n).detach()"),
        (
            TOTAL.replace("+= loss", "= 0.9 * total + loss"),
            "m.total",
            "= (0.9 * total + loss).detach()",
        ),
        (
            "log = []\nfor i, x in enumerate(xs):\n"
            "    log.append((i, 'a', f(x), y.item()))  #!\nn = len(log)",
            "m.log",
            "(i, 'a', f(x).detach(), y.item())",
        ),
        (
            "log = []\nlog.append({'loss': f(x)})  #!\n"
            "m = stack([r['loss'] for r in log]).mean().item()",
            "m.log",
            "{'loss': f(x).detach()}",
        ),
        (
            "h = None\ndef step():\n    global h\n"
            "    y, h = rnn(x, h)  #!\n    return y.sum().item()",
            "m.h",
            "rnn(x, h)\n    h = h.detach()\n",
        ),
    ],
)
def test_a_kept_tensor_is_detached(program, text, holder, expected):
    assert expected in program(text, holder, "Tensor", **GRAPH).text()


@pytest.mark.parametrize(
    "rest",
    [
        "def finish(): total.backward()",
        "def finish():\n    mean = total / n\n    (mean * 2).sum().backward()",
        "def finish(): torch.autograd.grad(total, weights)",
        "def finish(): scaler.scale(total).backward()",
        "def finish(): accelerator.backward(total)",
        "def learn(value): value.backward()\ndef finish(): learn(total)",
        "def mean(): return total / n\ndef finish(): mean().backward()",
        "def finish():\n    parts = [total]\n    sum(parts).backward()",
        "def finish(self): self.kept = total\ndef later(self): self.kept.backward()",
        "    (loss - total).backward()",
        "def training_step(): return {'loss': total}",
        "def report(): return total / n",
        "def report(): return total.requires_grad",
        "def report(): return repr(total)",
        "def report(): return str(total)",
        "def report(): print(total)",
        "def report(): return f'{total!r}'",
        "def report(): return '%r' % total",
        "def finish(): globals()['total'].backward()",
    ],
)
def test_a_graph_that_may_be_used_later_is_left_alone(program, rest):
    assert program(TOTAL + rest, "m.total", "Tensor", **GRAPH).refusal()


def test_a_scalar_tensor_becomes_a_number_only_if_no_read_computes_with_it(program):
    def text(read):
        scalar = {"known": "KeptGraph", "keeps": "Tensor float32 [] keeps alive its autograd graph"}
        return program(f"log = []\nlog.append(f(x))  #!\ny = {read}", **scalar).text()

    assert text("[t.item() for t in log]").endswith("f(x).item())\ny = [float(t) for t in log]")
    assert "f(x).item()" in text("float(log[0]) / len(log)")
    assert "f(x).detach()" in text("float(sum(log))")
    assert "f(x).detach()" in text("float(log[0] * 2)")


METER = """
import time
class Meter:
    def __init__(self):
        self.sum = 0
    def update(self, value, n=1):
        self.sum += value * n
losses, times = Meter(), Meter()
def step():
    loss = model(x)  #!
    losses.update(loss, len(x))
    times.update(time.time())
    return f"{losses.sum:.3f}"
def validate():
    losses.update(score())
"""


def test_a_meter_that_also_gets_numbers_is_given_a_detached_tensor(program):
    text = program(METER, "m.losses.sum", "Tensor", **GRAPH).text()
    assert text.count("detach") == 1
    assert "losses.update(loss.detach(), len(x))" in text


def test_a_backward_pass_in_another_module_counts(program):
    others = {"end.py": "import m\nm.total.backward()"}
    assert "end.py:2" in program(TOTAL, "m.total", "Tensor", others, **GRAPH).refusal()


ROWS = (
    "import numpy as np\nlog = []\ndef report(): return np.sum(log)\n"
    "def step():\n    frame = make()  #!\n    "
)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("log.append(frame[0])", "log.append(frame[0].copy())"),
        ("frame -= 1\n    frame[0] = 2\n    log.append(frame[0])", "log.append(frame[0].copy())"),
        ("row = frame[0]\n    log.append((name(), row))", "log.append((name(), row.copy()))"),
        ("log.append(frame[0])\n    other = frame * 2\n    other += 1", "frame[0].copy()"),
        ("frame += 1\n    keep(frame)\ndef keep(f): log.append(f[0])", "f[0].copy()"),
    ],
)
def test_a_view_is_copied(program, body, expected):
    assert expected in program(ROWS + body, **VIEW).text()


@pytest.mark.parametrize(
    "body",
    [
        "log.append(frame[0])\n    frame *= 2",
        "log.append(frame[0])\n    if rare(): frame[:] = 0",
        "log.append(frame[0])\n    frame.sort()",
        "log.append(frame[0]); frame.mul_(2)",
        "log.append(frame[0])\n    np.clip(frame, 0, 1, out=frame)",
        "log.append(frame[0])\n    np.clip(frame, 0, 1, frame)",
        "log.append(frame[0])\n    rng.shuffle(frame)",
        "log.append(frame[0])\n    frame.T[0] = 1",
        "log.append(frame[0])\n    for row in frame: row += 1",
        "log.append(frame[0])\n    scale(frame)\ndef scale(f): f /= 2",
        "row = frame[0]\n    log.append(row)\n    row[0] = 1",
        "row = frame[0]\n    log.append(row)\n    frame[0] = 1",
        "log.append(np.ravel(frame)[:3])\n    frame[0] = 1",
        "global last\n    last += 1\n    log.append(frame[0])\n    last = frame",
        "for i in range(3):\n        frame += 1\n        log.append(frame[0])",
        "keep(frame)\n    frame += 1\ndef keep(f): log.append(f[0])",
        "log.append(frame[0])\n    log[-1][0] = 1",
        "log.append(frame[0])\n    return log[0].base",
        "log.append(frame[0])\n    return frame\ndef later(): step().fill(0)",
    ],
)
def test_a_view_whose_memory_is_written_later_is_left_alone(program, body):
    assert program(ROWS + body, **VIEW).refusal()


ERRORS = "log = []\ntry: f()  #!\nexcept ValueError as error:\n    log.append(error)\n"
TRACEBACK = {"keeps": "ValueError keeps alive the frames of its traceback"}


def test_an_error_is_kept_without_its_traceback(program):
    found = program(ERRORS + "texts = [str(e) for e in log]", **TRACEBACK)
    assert "log.append(error.with_traceback(None))" in found.text()


@pytest.mark.parametrize(
    "rest", ["raise log[0]", "x = log[0].__traceback__", "    raise\nlen(log)"]
)
def test_a_traceback_that_may_be_used_is_left_alone(program, rest):
    assert program(ERRORS + rest, **TRACEBACK).refusal()


@pytest.fixture
def retracing(program):
    def retracing(body, detail="argument n changed from Python float 1.0 to Python float 2.0"):
        text = (
            f"import tensorflow as tf\n@tf.function\ndef f(x, n):\n"
            f"    {body}\ndef step():\n    f(x, 1 / k)  #!\n"
        )
        return program(text, "m.f", "tf.function", known="Retracing", detail=detail)

    return retracing


def test_a_number_is_passed_as_a_tensor(retracing):
    assert (
        retracing("return x * n")
        .text()
        .endswith("x * n\ndef step():\n    f(x, tf.constant(1 / k))\n")
    )


def test_arithmetic_on_the_number_keeps_its_64_bits(retracing):
    text = retracing("return x * (1 - n)").text()
    assert "x * tf.cast(1 - n, x.dtype)" in text
    assert "f(x, tf.constant(1 / k, tf.float64))" in text


@pytest.mark.parametrize(
    "body",
    [
        "print(n); return x * n",
        "return x if n > 1 else -x",
        "return x[n]",
        "return x * n * scale\ndef tune():\n    global scale\n    scale = 2",
        "calls.append(1); return x * n",
        "return x * n * next(numbers)",
    ],
)
def test_a_function_that_depends_on_being_traced_again_is_left_alone(retracing, body):
    assert retracing(body).refusal()


def test_new_shapes_share_one_trace_unless_the_body_reads_them(retracing):
    detail = "argument x changed from float32 (4,) to float32 (5,)"
    assert "@tf.function(reduce_retracing=True)" in retracing("return x * x", detail).text()
    assert "shape" in retracing("return x / x.shape[0]", detail).refusal()


def test_the_catalogues_local_work_arounds(program):
    silent = program("y = model.predict(x, verbose=0)  #!", None, known="PredictLoop")
    assert silent.text() == "y = model.predict_on_batch(x)"
    assert program("y = model.predict(x)  #!", None, known="PredictLoop").refusal()
    call = "import numpy, tensorflow as tf\ntf.py_function({}, [x], tf.float32)  #!"
    assert (
        "tf.numpy_function(" in program(call.format("numpy.tanh"), None, known="PyFunction").text()
    )
    assert program(call.format("own"), None, known="PyFunction").refusal()
