import json
import os

import pytest
from hypothesis import settings
from support import TINY
from typer.testing import CliRunner

from airfed.cli.main import app
from airfed.engine.cluster import LOOPBACK_ONLY

os.environ.update(LOOPBACK_ONLY, FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AIRFED_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def tiny(tmp_path):
    """An experiment file that runs in a fraction of a second."""
    path = tmp_path / "tiny.toml"
    path.write_text(TINY)
    return path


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
