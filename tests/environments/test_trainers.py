"""The recipes for the two trainers. Each has one watched process, and they share a plain one."""

import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from memwatch.judge.loops import judge_loop
from memwatch.session.recording import read_recording

pytestmark = pytest.mark.slow

COMMON = """
    import hashlib, os, time, torch
    from pathlib import Path

    torch.set_num_threads(1)
    kept = []

    def show_weights(model):
        data = b"".join(weight.detach().numpy().tobytes() for weight in model.parameters())
        print("weights", hashlib.sha256(data).hexdigest())

    def fill_memory():
        kept.append(b"x" * 20_000_000)
        time.sleep(0.05)
"""
FINETUNE = """
    from common import *
    from transformers import GPT2Config, GPT2LMHeadModel
    from transformers import Trainer, TrainerCallback, TrainingArguments
    from transformers.trainer_utils import get_last_checkpoint

    class Monitor(TrainerCallback):
        def __init__(self, action):
            self.action = action

        def on_step_begin(self, *arguments, **others):
            self.action()

    def made(action, epochs):
        torch.manual_seed(0)
        sizes = GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=16, eos_token_id=0)
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(16, (40, 4))]
        settings = TrainingArguments(
            "output", num_train_epochs=epochs, per_device_train_batch_size=2, use_cpu=True,
            gradient_accumulation_steps=2, eval_strategy="epoch", save_strategy="no",
            save_only_model=True, report_to=[], disable_tqdm=True,
        )
        data = {"train_dataset": rows, "eval_dataset": rows[:4]}
        return Trainer(GPT2LMHeadModel(sizes), settings, callbacks=[Monitor(action)], **data)

    def seeded():
        trainer = made(lambda: None, 4)
        trainer.train()
        show_weights(trainer.model)
        return trainer.model

    def resume():
        trainer = made(lambda: steps.append(trainer.state.global_step), 6)
        steps = []
        RESUME
        print("resumed", steps[0], trainer.state.global_step)

    if __name__ == "__main__":
        seeded().generate(torch.ones((1, 2), dtype=int), min_new_tokens=40, max_new_tokens=40)
        made(fill_memory, 6).train()
"""
FIT = """
    from common import *
    import lightning

    QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}

    class Module(lightning.LightningModule):
        def __init__(self, action):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
            self.action, self.batches = action, []

        def training_step(self, batch, number):
            self.action(self, batch)
            return self.net(batch[:, :4]).sum()

        def validation_step(self, batch, number):
            self.net(batch[:, :4])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def made(action, epochs, width=4):
        torch.manual_seed(0)
        trainer = lightning.Trainer(max_epochs=epochs, accumulate_grad_batches=2, **QUIET)
        loader = torch.utils.data.DataLoader(torch.randn(40, width), 2, shuffle=True)
        return trainer, Module(action), loader

    def keep(module, batch):
        module.batches.append(batch)
        if __name__ == "__main__" and '"retained_by":["' not in Path("run.jsonl").read_text():
            time.sleep(0.1)

    def seeded():
        trainer, module, loader = made(keep, 15, 20_000)
        trainer.fit(module, loader, torch.utils.data.DataLoader(torch.ones(2, 4)))
        show_weights(module)

    def resume():
        trainer, module, loader = made(lambda *_: steps.append(trainer.global_step), 6)
        steps = []
        RESUME
        print("resumed", steps[0], trainer.global_step)

    if __name__ == "__main__":
        import pytorch_lightning

        class Gan(pytorch_lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.nets = torch.nn.ModuleList([torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)])
                self.automatic_optimization = False

            def training_step(self, batch, number):
                for optimizer in self.optimizers():
                    optimizer.step()

            def configure_optimizers(self):
                return [torch.optim.SGD(net.parameters(), 0.1) for net in self.nets]

        seeded()
        Module.forward = lambda self, batch: time.sleep(0.02) or torch.ones(250_000)
        lightning.Trainer(**QUIET).predict(Module(None), torch.utils.data.DataLoader(range(60)))
        pytorch_lightning.Trainer(max_steps=24, **QUIET).fit(Gan(), [0] * 5)
        trainer, module, loader = made(lambda *_: fill_memory(), 6)
        trainer.fit(module, loader)
"""
PLAIN = """
    import os, sys
    for name in ("finetune", "fit"):
        os.chdir(name)
        sys.path.insert(0, os.getcwd())
        script = __import__(name)
        print("==", name)
        script.seeded(), script.resume()
        os.chdir("..")
"""
both = pytest.mark.parametrize("name", ["finetune", "fit"])


@pytest.fixture(scope="module")
def runs(shared_project, repository, other_python):
    python, project = other_python("torch-jax"), shared_project
    recipes = (repository / "docs" / "recipes.md").read_text()

    def watch(name, source):
        pattern = rf"^memwatch watch ([^\n]* {name}\.py)$.*?```python\n(.*?)\n"
        arguments, resume = re.search(pattern, recipes, re.M | re.S).groups()
        own = type(project)(project.folder / name)
        own.write("common.py", COMMON)
        own.write(f"{name}.py", source.replace("RESUME", resume))
        arguments = shlex.split(arguments.replace("$LIMIT", "1GiB"))
        done, result = own.watch("--python", python, "--record", "run.jsonl", *arguments)
        (journal,) = read_recording(own.folder / "run.jsonl")
        return SimpleNamespace(done=done, result=result, journal=journal, project=own)

    with ThreadPoolExecutor() as pool:
        found = {"finetune": pool.submit(watch, "finetune", FINETUNE)}
        found["fit"] = pool.submit(watch, "fit", FIT)
    plain = project.call(python, project.write("plain.py", PLAIN))
    assert plain.returncode == 0, plain.stderr
    for name, printed in zip(found, plain.stdout.split("== ")[1:], strict=True):
        found[name] = found[name].result()
        found[name].unwatched = printed
        print(found[name].done.stderr, file=sys.stderr)
    return found


def training(run, unit):
    loops = run.journal.sampled_loops()
    return [loop for loop in loops if loop.started.trains and loop.unit == unit]


@both
def test_the_weights_are_those_of_an_unwatched_job(runs, name):
    (weights,) = re.findall(r"weights \w+", runs[name].done.stdout)
    assert weights in runs[name].unwatched


@pytest.mark.parametrize(("name", "epochs"), [("finetune", 4), ("fit", 15)])
def test_accumulated_batches_are_one_step_and_validation_is_no_epoch(runs, name, epochs):
    for unit, count in (("step", 10 * epochs), ("epoch", epochs)):
        loop = training(runs[name], unit)[0]
        assert (loop.started.planned, loop.series.last.iteration) == (count, count)


@both
def test_training_resumes_at_the_step_at_which_it_was_stopped(runs, name):
    done = runs[name].done
    step = re.search(r"stopped at step (\d+), .* training can resume from \S*rescue/", done.stderr)
    assert done.returncode == 1 and f"resumed {step[1]} 60" in runs[name].unwatched
    assert len(list((runs[name].project.folder / "rescue").iterdir())) == 1


@both
def test_the_forecast_says_that_the_job_would_not_have_reached_its_end(runs, name):
    result = runs[name].result
    assert (result["verdict"], result["unit"], result["job"]["planned"]) == ("leak", "step", 60)
    assert result["forecast"]["iteration"] < 60


def test_a_round_of_two_optimizers_is_one_step_under_the_other_import_name(runs):
    gan = training(runs["fit"], "step")[1]
    assert (gan.started.planned, gan.series.last.iteration) == (12, 12)


def test_a_batch_that_lightning_made_is_put_at_the_line_that_keeps_it(runs):
    run = runs["fit"]
    result = judge_loop(run.journal, training(run, "step")[0], run.journal.started.tolerance)
    assert result.diagnosis.sites[0].line == run.project.line_of("fit.py", "batches.append")
    assert result.diagnosis.retained_by[-1] == "batches"


def test_the_outputs_that_predict_returns_are_bounded(runs):
    journal = runs["fit"].journal
    (loop,) = (
        one for one in journal.sampled_loops() if "batches of predict" in one.started.description
    )
    assert judge_loop(journal, loop, journal.started.tolerance).verdict == "bounded"


def test_the_return_of_generate_is_seen(runs):
    run = runs["finetune"]
    line = run.project.line_of("finetune.py", ".generate(")
    description = f"calls of a module at finetune.py:{line}"
    (loop,) = (one for one in run.journal.sampled_loops() if one.started.description == description)
    assert loop.returned.seconds >= loop.period[1]
