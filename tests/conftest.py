import compileall
import json
import os
import shutil

import pytest
from hypothesis import settings
from support import ROOT, TINY, render_first_figure
from typer.testing import CliRunner

from airfed.cli.main import app
from airfed.engine.cluster import LOOPBACK_ONLY

os.environ.update(LOOPBACK_ONLY, FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
# No test may pass only because this machine has downloaded a model before.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_CACHE=str(ROOT / "tests/no-cache"))
# At their usual low priority, Ray's workers would wait for the tests that run beside them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Shorten the start of xdist's workers, and of the processes that the tests start."""
    if hasattr(config, "workerinput"):
        return
    paths = str(ROOT / "tests/startup"), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # Idle threads of OpenMP and OpenBLAS would spin on the core of the other worker.
    os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")
    # Under PYTHONDONTWRITEBYTECODE, each process would compile the package again.
    compileall.compile_dir(ROOT / "src", quiet=2)


def pytest_itemcollected(item):
    """In these folders, a warning that a test does not expect or ignore by a mark of its own fails it."""
    if item.path.parent.name in ("analysis", "experiments", "plugins", "reference", "report", "store"):
        item.add_marker(pytest.mark.filterwarnings("error::airfed.AirfedWarning"), append=False)


def pytest_collection_modifyitems(items):
    """Give each of two workers its start. `--dist worksteal` deals them one half of the list each.

    One compiles Numba's kernels while the other tests the swarm, which needs few. The long tests come early,
    so that the workers end together.
    """

    def take(*places):
        taken = [item for place in places for item in items if item.nodeid.startswith(f"tests/{place}")]
        items[:] = [item for item in items if item not in taken]
        return taken

    half = len(items) // 2
    first = take("engine/test_workers.py", "cli/")
    second = take("swarm/", "test_flower.py", "test_docs.py", "papers/")
    items[:0] = first
    items[half:half] = second


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AIRFED_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def no_wait_for_the_disk(monkeypatch):
    """Only a power cut could tell. The processes that the tests start do wait."""
    monkeypatch.setattr(os, "fsync", os.fstat)


@pytest.fixture
def quick_report(monkeypatch):
    """For a test of a report's text, or of a command that ends with a report."""
    render_first_figure(monkeypatch.setattr)


@pytest.fixture
def tiny(tmp_path):
    """An experiment file that runs in a fraction of a second."""
    path = tmp_path / "tiny.toml"
    path.write_text(TINY)
    return path


@pytest.fixture
def examples(tmp_path):
    """A copy, with a tiny model in a folder that has the hub model's name. Transformers looks there first."""
    import transformers

    copy = shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("results"))
    folder = copy / "sentence-transformers/all-MiniLM-L6-v2"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "return", "message", "loop", "node"]
    vocabulary = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    return copy


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def cli_json(cli):
    def strict(constant):
        raise AssertionError(f"{constant} is not JSON")

    def call(*arguments, status=0):
        result = cli(*arguments, "--json")
        assert result.exit_code == status, result.stderr
        return json.loads(result.stdout, parse_constant=strict)

    return call
