"""Training scripts whose truth is known: skeletons crossed with leaks.

`job(seed, number)` gives one. Its model is tiny and it mostly sleeps, so many can run side by side.
"""

import random
import re
import textwrap
from typing import NamedTuple

MB = 1_000_000
TOTALS = (25 * MB, 80 * MB, 240 * MB)
"""What a job keeps in all. The smallest is 3% to 8% of the process."""

TORCH = """
import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.set_num_threads(1)
cross_entropy = torch.nn.functional.cross_entropy

def network(inputs=16, outputs=4, width=64):
    layers = torch.nn.Linear(inputs, width), torch.nn.ReLU(), torch.nn.Linear(width, outputs)
    return torch.nn.Sequential(*layers)

def loader(batches, **options):
    rows = TensorDataset(torch.randn(2 * batches, 16), torch.randint(4, (2 * batches,)))
    return DataLoader(rows, 2, **options)
"""

# A skeleton has one line STEP, and may have the lines EVALUATION and EPOCH_END.
SKELETONS = {
    "plain": """
        model, training, testing = network(), loader(STEPS // EPOCHS, shuffle=True), loader(TESTS)
        optimizer = torch.optim.Adam(model.parameters())
        for epoch in range(EPOCHS):
            for x, y in training:
                optimizer.zero_grad()
                cross_entropy(model(x), y).backward()
                optimizer.step()
                STEP
            for x, y in testing:
                with torch.no_grad():
                    model(x)
                EVALUATION
            EPOCH_END
    """,
    "accumulation": """
        model = network(width=20_000)
        optimizer = torch.optim.SGD(model.parameters(), 1e-4)
        for batch in range(4 * STEPS):
            model(torch.randn(1, 16)).mean().backward()
            if batch % 4 == 3:
                optimizer.step()
                optimizer.zero_grad()
                STEP
    """,
    "evaluation": """
        model = network()
        optimizer = torch.optim.AdamW(model.parameters())

        def evaluate():
            for _ in range(TESTS):
                with torch.no_grad():
                    model(torch.randn(8, 16))
                EVALUATION

        for step in range(STEPS):
            if step % (STEPS // EPOCHS) == 0:
                evaluate()
            model(torch.randn(8, 16)).pow(2).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            STEP
    """,
    "gan": """
        generator, critic = network(4, 16), network(16, 1)
        for_generator = torch.optim.Adam(generator.parameters())
        for_critic = torch.optim.Adam(critic.parameters())
        training = loader(STEPS // EPOCHS)
        for epoch in range(EPOCHS):
            for x, _ in training:
                for _ in range(1 + EPOCHS % 2):
                    for_critic.zero_grad()
                    (critic(generator(torch.randn(2, 4)).detach()) - critic(x)).mean().backward()
                    for_critic.step()
                for_generator.zero_grad()
                (-critic(generator(torch.randn(2, 4)))).mean().backward()
                for_generator.step()
                STEP
            EPOCH_END
    """,
    "reinforcement": """
        policy, lengths = network(), random.Random(STEPS)
        optimizer = torch.optim.Adam(policy.parameters())
        for episode in range(STEPS):
            chosen, frames = [], []
            mean = 2 + 12 * episode / STEPS  # episodes get longer as the policy learns
            for _ in range(1 + int(lengths.expovariate(1 / mean))):
                frames.append(torch.ones(20_000))
                chosen.append(policy(torch.randn(16)).log_softmax(0).max())
            optimizer.zero_grad()
            torch.stack(chosen).sum().backward()
            optimizer.step()
            STEP
    """,
    "workers": """
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        training = loader(STEPS // EPOCHS, num_workers=2, persistent_workers=bool(EPOCHS % 2))
        for epoch in range(EPOCHS):
            for x, y in training:
                optimizer.zero_grad()
                cross_entropy(model(x), y).backward()
                optimizer.step()
                STEP
            EPOCH_END
    """,
    "trainer": """
        from transformers import Trainer, TrainerCallback, TrainingArguments

        class Classifier(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.net = network()

            def forward(self, x, labels):
                logits = self.net(x)
                return {"loss": cross_entropy(logits, labels), "logits": logits}

        class Monitor(TrainerCallback):
            def on_step_end(self, args, state, control, **others):
                STEP

            def on_prediction_step(self, args, state, control, **others):
                EVALUATION

            def on_epoch_end(self, args, state, control, **others):
                EPOCH_END

        def rows(count):
            return [{"x": x, "labels": 1} for x in torch.randn(count, 16)]

        settings = TrainingArguments(
            "output", num_train_epochs=EPOCHS, per_device_train_batch_size=1, use_cpu=True,
            per_device_eval_batch_size=1, gradient_accumulation_steps=2, eval_strategy="epoch",
            save_strategy="no", report_to=[], disable_tqdm=True,
        )
        data = {"train_dataset": rows(2 * (STEPS // EPOCHS)), "eval_dataset": rows(TESTS)}
        Trainer(Classifier(), settings, callbacks=[Monitor()], **data).train()
    """,
    "lightning": """
        import lightning

        class Classifier(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = network()

            def training_step(self, batch, number):
                loss = cross_entropy(self.net(batch[0]), batch[1])
                STEP
                return loss

            def validation_step(self, batch, number):
                self.net(batch[0])
                EVALUATION

            def on_train_epoch_end(self):
                EPOCH_END

            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())

        # A progress bar may have a thread of its own.
        shown = {"logger": False, "enable_progress_bar": bool(EPOCHS % 2)}
        trainer = lightning.Trainer(max_epochs=EPOCHS, accelerator="cpu", **shown)
        trainer.fit(Classifier(), loader(STEPS // EPOCHS), loader(TESTS))
    """,
    "keras": """
        import keras
        import tensorflow as tf

        class Monitor(keras.callbacks.Callback):
            def on_train_batch_begin(self, batch, logs=None):
                STEP

            def on_epoch_end(self, epoch, logs=None):
                EPOCH_END

        model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(4)])
        model.compile("sgd", "mse")
        x = np.ones((STEPS // EPOCHS, 16), "float32")
        model.fit(x, x[:, :4], batch_size=1, epochs=EPOCHS, verbose=0, callbacks=[Monitor()])
    """,
    "jax": """
        import jax
        import jax.numpy as jnp

        @jax.jit
        def update(weights, x):
            return weights - 0.01 * jax.grad(lambda w: jnp.tanh(x @ w).mean())(weights)

        weights = jnp.ones((16, 4))
        for epoch in range(EPOCHS):
            for batch in range(STEPS // EPOCHS):
                weights = update(weights, np.ones((8, 16), "float32"))
                STEP
            EPOCH_END
    """,
}
ARRAYS = {"keras": "np.ones(SIZE, 'float32')", "jax": "jnp.ones(SIZE)"}
NUMPY = ARRAYS["keras"]


class Leak(NamedTuple):
    before: str
    line: str
    holder: str | None
    """A name on the path to the memory. It is None where the job does not leak."""
    at_epoch_end: str = "pass"


STATISTICS = "class Statistics:\n    def __init__(self):\n        self.seen = []\n\n"
LEAKS = {
    "none": Leak("", "ARRAY.sum()", None),
    "list": Leak("history = []", "history.append(ARRAY)", "history"),
    "attribute": Leak(f"{STATISTICS}stats = Statistics()", "stats.seen.append(ARRAY)", "seen"),
    "dict": Leak("by_number = {}", "by_number[len(by_number)] = {'values': ARRAY}", "by_number"),
    "graph": Leak(
        "scale, penalties = torch.ones(1, requires_grad=True), []",
        "penalties.append((scale * ARRAY).mean())",
        "penalties",
    ),
    "view": Leak("firsts = []", "firsts.append(ARRAY[:4])", "firsts"),
    "hook": Leak(
        "probe = torch.nn.Identity()",
        "probe.register_forward_hook(lambda *call, mask=ARRAY: None)",
        "_forward_hooks",
    ),
    "cap": Leak("recent = collections.deque(maxlen=CAP)", "recent.append(ARRAY)", None),
    "cleared": Leak("outputs = []", "outputs.append(ARRAY)", None, "outputs.clear()"),
}
LISTENER = Leak("listeners = []", "listeners.append(lambda mask=ARRAY: None)", "listeners")
OWN_FORMS = {
    ("keras", "hook"): LISTENER,
    ("jax", "hook"): LISTENER,
    ("keras", "graph"): Leak(
        "import tensorflow as tf\n\ngraphs = []",
        "graphs.append(tf.function(lambda mask=ARRAY: mask[0]))",
        "graphs",
    ),
    ("jax", "graph"): Leak(
        "pullbacks = []", "pullbacks.append(jax.vjp(jnp.exp, ARRAY)[1])", "pullbacks"
    ),
    ("jax", "view"): LEAKS["view"]._replace(line=f"firsts.append({NUMPY}[:4])"),
}
PAIRS = [
    (skeleton, leak)
    for skeleton, source in SKELETONS.items()
    for leak in LEAKS
    if leak != "cleared" or "EPOCH_END" in source
]


class Job(NamedTuple):
    name: str
    skeleton: str
    source: str
    line: int | None
    holder: str | None
    """Both are None if it does not leak."""


def job(seed, number, seconds=None):
    """Each run of `len(PAIRS)` numbers has every pair once. It sleeps for `seconds` in all."""
    order = random.Random(f"{seed} {number // len(PAIRS)}").sample(PAIRS, len(PAIRS))
    skeleton, kind = order[number % len(PAIRS)]
    choices = random.Random(f"{seed} job {number}")
    drawn = round(30 * 4 ** choices.random())
    seconds, total = seconds or drawn, choices.choice(TOTALS)
    leak, body = OWN_FORMS.get((skeleton, kind), LEAKS[kind]), textwrap.dedent(SKELETONS[skeleton])
    # Only a trainer shows where its last epoch ends, so other loops need two for a buffer.
    fewest = 2 if kind == "cleared" and skeleton not in ("trainer", "lightning") else 1
    epochs, tests = choices.choice([fewest, 2, 3, 5, 8, 15, 40]), 20
    steps = choices.randrange(300, 900) // epochs * epochs
    in_evaluation = "EVALUATION" in body and epochs >= 5 and choices.random() < 1 / 3
    in_evaluation &= (skeleton, kind) != ("lightning", "graph")  # it records no graph there
    count = epochs * tests if in_evaluation else steps
    pause = seconds / (steps + epochs * tests / 4 * ("EVALUATION" in body))
    lines = {
        "STEP": [f"time.sleep({pause:.4f})"],
        "EVALUATION": [f"time.sleep({pause / 4:.4f})"],
        "EPOCH_END": [leak.at_epoch_end],
    }
    lines["EVALUATION" if in_evaluation else "STEP"].insert(0, leak.line)
    body = re.sub(
        rf"^( *)({'|'.join(lines)})$",
        lambda found: "\n".join(found[1] + line for line in lines[found[2]]),
        body,
        flags=re.MULTILINE,
    )
    cap = round(count * choices.uniform(0.2, 1.5))
    parts = [
        "import collections\nimport random\nimport time\n\nimport numpy as np",
        "" if skeleton in ARRAYS else TORCH,
        f"STEPS, EPOCHS, TESTS = {steps}, {epochs}, {tests}",
        f"SIZE, CAP = {total // count // 4}, {cap}",
        leak.before,
        body,
    ]
    source = "\n".join(parts)
    line = source[: source.index(leak.line)].count("\n") + 1 if leak.holder else None
    source = source.replace("ARRAY", ARRAYS.get(skeleton, "torch.ones(SIZE)"))
    place = " in evaluation" * in_evaluation
    name = f"{skeleton}, {kind}{place}, {total // MB} MB, {epochs} epochs, {seconds} s"
    return Job(name, skeleton, source, line, leak.holder)
