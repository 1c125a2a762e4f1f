"""Real soaks: built-in models, users' files, and each strategy."""

import runpy

import pytest

from memwatch.agent.builtin import builtin_scenarios, suite_names
from memwatch.frameworks.tensorflow_support.models import KerasModel
from memwatch.frameworks.tensorflow_support.sizing import size_of, without_allocating

SCENARIOS = """
    import json, os
    import memwatch

    kept = []

    def model_with(tap):
        import keras, tensorflow as tf

        class Tap(keras.layers.Layer):
            def call(self, x):
                return tf.ensure_shape(tf.numpy_function(tap, [x], x.dtype), x.shape)

        model = keras.Sequential([keras.Input((4,)), Tap(), keras.layers.Dense(2)])
        model.compile("sgd", "mse")
        return model

    def on_worker_1(x):
        if json.loads(os.environ["TF_CONFIG"])["task"]["index"] == 1:
            kept.append(bytearray(20_000))
        return x

    @memwatch.scenario("uneven")
    def uneven():
        return model_with(on_worker_1)

    @memwatch.scenario("dies")
    def dies():
        import tensorflow as tf

        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
        calls = iter(range(10**9))
        with strategy.scope():
            return model_with(lambda x: os._exit(7) if index and next(calls) == 50 else x)
"""


def soak(project, *arguments):
    return project.run(*arguments, command="soak")


def test_every_model_has_both_forms_outside_the_suite():
    models = ["MnistConvnet", "NCF", "DenseNet121", "InceptionV3", "ResNet50", "ResNet101", "VGG16"]
    models += ["Bert3", "Bert6", "Bert12", "BertLarge"]
    names = {f"models.{model}.{form}" for model in models for form in ("train", "infer")}
    assert names == {name for name in builtin_scenarios() if name.startswith("models.")}
    assert not names & set(suite_names())


@pytest.mark.parametrize(
    ("name", "parameters"),
    # BERT-base has 109,482,240, of which 7,087,872 are in each layer; ours adds a two-way head.
    [
        ("MnistConvnet", 34_826),
        ("VGG16", 138_357_544),
        ("Bert3", 109_482_240 - 9 * 7_087_872 + 1538),
    ],
)
def test_a_model_is_sized_without_making_its_weights(name, parameters):
    with without_allocating():
        size = size_of(KerasModel(builtin_scenarios()[f"models.{name}.train"].set_up(), {}))
    assert (size.parameters, size.weights) == (parameters, 4 * parameters)
    assert size.optimizer_state == 2 * size.weights
    assert size.activations > size.largest_activation > 0


def test_a_soak_ends_by_time_and_reports_speed_and_peak(project):
    done = soak(project, "models.NCF.infer", "--duration", "3s", "--record", "soak.jsonl")
    (result,) = done.results.values()
    speed = result["performance"]
    assert (done.returncode, result["verdict"]) == (0, "clean")
    assert result["samples"][-1]["seconds"] - result["samples"][1]["seconds"] < 3.5
    assert 0 < speed["median_seconds"] <= speed["p99_seconds"]
    assert speed["steps"] + speed["warm_up_steps"] == result["iterations"]
    assert result["plan"]["predicted_peak_bytes"] == pytest.approx(result["peak_bytes"], rel=0.3)
    assert done.stdout.startswith("plan  models.NCF.infer")
    assert "99th percentile" in project.memwatch("report", "soak.jsonl").stdout


@pytest.mark.slow
def test_mirrored_trains_on_logical_cpus_and_ends_by_count(project):
    flags = ("--strategy", "mirrored", "--iterations", "150", "--batch-size", "4")
    (result,) = soak(project, "models.MnistConvnet.train", *flags).results.values()
    assert (result["iterations"], result["plan"]["replicas"], result["failure"]) == (150, 2, None)
    speed = result["performance"]
    assert speed["examples_per_second"] == pytest.approx(8 * speed["steps_per_second"])
    assert result["verdict"] in ("clean", "bounded", "inconclusive")
    assert any("collective ops" in note for note in result["notes"])


@pytest.mark.slow
def test_two_workers_each_record_and_the_one_that_leaks_is_named(project):
    project.write("cluster.py", SCENARIOS)
    flags = ("--strategy", "multi-worker", "--iterations", "1200", "--record", "soak.jsonl")
    done = soak(project, "cluster.py:uneven", *flags)
    first, second = done.results.values()
    assert (done.returncode, first["iterations"], second["iterations"]) == (1, 1200, 1200)
    assert first["verdict"] in ("clean", "bounded", "inconclusive") and second["verdict"] == "leak"
    assert second["bytes_per_iteration"] == pytest.approx(20_000, rel=0.1)
    assert second["diagnosis"]["sites"][0]["line"] == project.line_of("cluster.py", "20_000")
    assert "the leak is on only worker 1 of 2" in done.stdout
    shown = project.memwatch("report", *sorted(project.folder.glob("soak.*.jsonl"))).stdout
    assert "leak  cluster.py:uneven on worker 1" in shown and "on worker 0" in shown


@pytest.mark.slow
def test_under_the_users_own_strategy_a_worker_that_dies_does_not_hang_the_other(project):
    project.write("cluster.py", SCENARIOS)
    done = soak(project, "cluster.py:dies", "--strategy", "multi-worker", "--timeout", "100")
    assert done.returncode == 3
    assert done.results["cluster.py:dies on worker 1"]["failure"]["cause"].endswith("code 7")
    assert done.results["cluster.py:dies on worker 0"]["failure"]


@pytest.mark.slow
def test_a_dry_run_plans_for_another_machine_or_refuses(project):
    done = soak(project, "models.NCF", "--dry-run", "--gpus", "4", "--cores", "32")
    assert done.results["models.NCF.train"]["plan"]["replicas"] == 4
    assert done.returncode == 0 and done.stdout.count("mirrored, 4 replicas: one for each GPU") == 2
    assert "throughput" not in done.stdout
    assert "cannot fit" in project.refusal("soak", "models.VGG16.train", "--memory", "1GiB")


@pytest.mark.parametrize(
    ("words", "way_out"),
    [
        (["notes.txt"], "is not a model"),
        (["fake.keras"], "is not a model"),
        (["gone.keras"], "no such file"),
        (["."], "without saved_model.pb"),
        (["models.ResNet5"], "did you mean models.ResNet50"),
        (["models.NCF", "--duration", "soon"], "write it like 30, 90s or 10m"),
        (["models.NCF", "--duration", "0"], "--duration is 0"),
        (["models.NCF", "--shape", "big"], "like 224,224,3"),
    ],
)
def test_bad_input_gets_one_line(project, words, way_out):
    project.write("notes.txt", "text")
    project.write("fake.keras", "text")
    assert way_out in project.refusal("soak", *words)


@pytest.mark.slow
def test_users_files_are_served(project):
    import keras

    source = project.write(
        "layers.py",
        """
        import keras

        class Doubled(keras.layers.Layer):
            def call(self, x):
                return 2 * x
        """,
    )
    doubled = runpy.run_path(source, run_name="layers")["Doubled"]()
    pooled = [keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((None, 3)), doubled, *pooled])
    model.save(project.folder / "own.keras")
    model.export(project.folder / "exported", verbose=False)
    flags = ("--shape", "20,3", "--import", "layers.py", "--iterations", "400")
    done = soak(project, "own.keras", "exported", *flags)
    assert done.returncode == 0, done.stdout
    assert [result["iterations"] for result in done.results.values()] == [400, 400]


@pytest.mark.slow
def test_an_expected_leak_passes_a_soak_unless_it_is_strict(project):
    project.write(
        "marked.py",
        """
        import memwatch

        @memwatch.scenario("marked", expected_leak=memwatch.ExpectedLeak(5000, "it is kept"))
        def marked():
            kept = []
            return lambda: kept.append(bytes(5000))
        """,
    )
    words = ("marked.py:marked", "--iterations", "3000", "--no-explain")
    project.write("pyproject.toml", "[tool.memwatch.soak]\nstrict = true\n")
    assert soak(project, *words).returncode == 1
    assert soak(project, *words, "--no-strict").returncode == 0


@pytest.mark.slow
def test_a_known_leak_passes_a_soak_that_allows_it(project):
    project.write("new.py", "import keras\ndef step():\n    keras.layers.Dense(2).build((1, 2))\n")
    done = soak(project, "new.py:step", "--iterations", "500", "--allow-known")
    (result,) = done.results.values()
    assert (done.returncode, result["verdict"], result["accepted"]) == (0, "leak", "catalogued")


@pytest.mark.slow
def test_the_file_of_a_mirrored_soak_may_configure_devices(project):
    project.write(
        "configures.py",
        """
        import keras, memwatch, tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(1)
        cpus = [tf.config.LogicalDeviceConfiguration()] * 3
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], cpus)

        @memwatch.scenario
        def model():
            assert len(tf.config.list_logical_devices("CPU")) == 3
            return keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        """,
    )
    flags = ("--strategy", "mirrored", "--iterations", "50", "--batch-size", "4", "--no-explain")
    (result,) = soak(project, "configures.py:model", *flags).results.values()
    assert (result["iterations"], result["failure"]) == (50, None)
