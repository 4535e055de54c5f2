"""Naming a plug-in works with any library, and leaves the user's modules as they were."""

import importlib
import subprocess
import sys
import types
from pathlib import Path

import pytest
from support import SMALL, numbers, run_small

import airfed
from airfed import testing
from airfed.schemes.catalogue import LINKS

LINK = "GAIN = {}\ndef link(updates, weights, round_):\n    return GAIN * weights @ updates\n"
LAZY = """
def link(updates, weights, round_):
    import lab_helper
    return lab_helper.link(updates, weights, round_)

def model():
    import lab_helper, torch
    return torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.LeakyReLU(lab_helper.GAIN))
"""


@pytest.fixture(autouse=True)
def as_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    importlib.invalidate_caches()


def with_gain(gain):
    link = {"link": lambda updates, weights, round_: gain * weights @ updates}
    return numbers(run_small(link, "expected").runs[0])


def failing_run():
    with pytest.raises(airfed.InputError):
        run_small({"link": "lab_mine:link", "rounds": 0})


@pytest.mark.parametrize("imported_first", [True, False])
@pytest.mark.parametrize(
    "command",
    [lambda: run_small({"link": "lab_mine:link"}), lambda: testing.check_link("lab_mine:link"), failing_run],
    ids=["run", "check", "refusal"],
)
def test_a_notebooks_module_keeps_its_values_and_can_be_reloaded(command, imported_first):
    write("lab_mine.py", LINK.format(1))
    if not imported_first:
        command()
    module = importlib.import_module("lab_mine")
    module.GAIN = 7

    command()

    assert sys.modules["lab_mine"] is module and module.GAIN == 7
    write("lab_mine.py", LINK.format(0.5))
    assert importlib.reload(module).GAIN == 0.5


def test_a_named_plugin_runs_its_files_although_the_notebook_holds_an_older_import():
    write("lab_mine.py", LAZY)
    write("lab_helper.py", LINK.format(1))
    helper = importlib.import_module("lab_helper")
    write("lab_helper.py", LINK.format(0.5))

    [run] = run_small({"link": "lab_mine:link"}).runs

    assert numbers(run) == with_gain(0.5)
    assert sys.modules["lab_helper"] is helper and helper.GAIN == 1


def test_a_trained_model_is_built_with_the_helper_of_its_run():
    write("lab_mine.py", LAZY)
    write("lab_helper.py", LINK.format(0.25))
    [run] = run_small({"model": "lab_mine:model"}).runs
    write("lab_helper.py", LINK.format(0.5))

    assert run.model()[1].negative_slope == 0.25
    assert importlib.import_module("lab_helper").GAIN == 0.5


def library(container, classes, last=0):
    """Each class uses the registry that holds it, and the next class."""
    source = "".join(
        f"class C{n}:\n    def known(self):\n        return REGISTRY, C{n + 1}\n" for n in range(classes)
    )
    entries = ", ".join(f"C{n}" for n in range(classes))
    return f"{source}C{classes} = {last}\nREGISTRY = {container}([{entries}])\n"


@pytest.mark.parametrize("container", ["set", "frozenset", "list", "tuple", "dict.fromkeys"])
def test_a_long_chain_of_classes_in_a_registry_is_named_to_its_end(container):
    def named(last):
        module = types.ModuleType("lab_library")
        exec(library(container, 300, last), vars(module))
        first = module.C0
        return LINKS.make(lambda updates, weights, round_: first)

    one, same, other = named(0), named(0), named(1)

    assert one.unseen is None and one == same != other


def test_a_set_names_a_plugin_alike_in_every_process():
    write("lab_library.py", library("set", 5) + "WORDS = {frozenset('abc'), frozenset('bcd'), 'e', (1, 'f')}")
    write("lab_mine.py", "import lab_library\nlink = lambda updates, weights, round_: lab_library\n")
    script = "from airfed.schemes.catalogue import LINKS; print(LINKS.make('lab_mine:link').identity())"

    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert other.stdout.strip() == str(LINKS.make("lab_mine:link").identity())


@pytest.mark.parametrize("link", ["lab_mine:link", "lab_installed:link"])
def test_a_library_that_is_installed_outside_site_packages_counts_by_its_source(link, monkeypatch):
    unseen = "CALLS = []\nSTREAM = (number for number in range(3))\n"
    write("site/lab_installed/__init__.py", "from lab_installed.inner import link\n")
    write("site/lab_installed/inner.py", LINK.format(0.5) + unseen)
    write("site/lab_installed-1.0.dist-info/RECORD", "lab_installed/__init__.py,,\n")
    write("lab_mine.py", "import lab_installed\nlink = lambda u, w, r: lab_installed.link(u, w, r)\n")
    monkeypatch.syspath_prepend(Path("site").absolute())

    [first] = airfed.run(SMALL, {"link": link}, out="out").runs
    sys.modules["lab_installed"].inner.CALLS.append("state of the library")
    [again] = airfed.run(SMALL, {"link": link}, out="out").runs

    assert numbers(first) == with_gain(0.5)
    assert again.rows == first.rows and not first.notes
