"""Make a bundle. Its runs are copied without the author's paths, and its report is drawn from the copies."""

import json
import re
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jinja2
import tomlkit

from airfed.bundles import archive, selection
from airfed.bundles.contents import INDEX, RESULTS, BundledCommand, BundledRun, Contents, sha256_of
from airfed.core.errors import InputError
from airfed.core.text import leaves, with_texts
from airfed.report import html
from airfed.report.results import Results
from airfed.report.scope import ReportScope
from airfed.report.search import Search
from airfed.store.conclusions import Conclusion
from airfed.store.folder import RunFolder
from airfed.store.layout import Layout
from airfed.store.provenance import LOSSLESS, Provenance, ShortNames, leads_outside
from airfed.store.reading import read_runs
from airfed.store.records import Record, Request
from airfed.store.run import Run
from airfed.store.searches import SearchRecord

SomeRecord = TypeVar("SomeRecord", bound=Record)

_NO_ERROR = "Its error is left out of the bundle, since a traceback holds paths."
_PICTURES = (".png", ".pdf")


def write(out: Path, layout: Layout | None, search: SearchRecord | None, path: Path) -> tuple[Contents, int]:
    """Return what the bundle holds, and how many of the stored runs it leaves out."""
    archive.require_replaceable(path)
    stored = read_runs(out)
    listed: list[tuple[Conclusion, list[BundledRun]]] = []
    if layout:
        listed.append((layout, list(selection.of_sweep(layout, stored, out))))
    if search:
        listed.append((search, list(selection.of_search(search, stored, out))))
    wanted = {one.folder for _, own in listed for one in own}
    runs = [run for run in stored if run.folder.name in wanted]
    origins = [selection.provenance_of(conclusion, out) for conclusion, _ in listed]
    home = runs[0]._origin.folder or Path.cwd()
    names = ShortNames(home, {path: name for one in origins for path, name in one.renamed.items()})
    inputs = _inputs(runs, names)

    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        commands = [
            _write_command(top, conclusion, origin, [_anonymous(one, names) for one in own])
            for (conclusion, own), origin in zip(listed, origins, strict=True)
        ]
        of_sweep = {one.folder for one in commands[0].runs} if layout else set()
        for run in runs:
            _copy(run, top / RESULTS, names, by_search=run.folder.name not in of_sweep)
        _write_reports(top / RESULTS, layout, search, names)
        contents = Contents(
            versions=html.distinct([*(run.versions for run in runs), *(one.libraries for one in origins)]),
            commands=commands,
            inputs=inputs,
        )
        _write_readme(top, contents)

        files = sorted(file.relative_to(top).as_posix() for file in top.rglob("*") if file.is_file())
        files = [name for name in files if "/.locks/" not in name]
        contents = contents.changed(files={name: sha256_of(top / name) for name in files})
        (top / INDEX).write_text(json.dumps(contents.model_dump(), indent=1), encoding="utf-8")
        _require_no_own_paths(top, [*files, INDEX], [home, out])
        archive.pack(top, [INDEX, *files], path)
    return contents, len(stored) - len(runs)


def _inputs(runs: Iterable[Run], names: ShortNames) -> dict[str, str | None]:
    """A plug-in may also read what no setting names, such as a hub's cache. That has no name to look for."""
    inputs: dict[str, str | None] = {}
    for run in runs:
        for key, value in leaves(run.settings):
            if re.fullmatch(r"data\.(test_)?path|.*\.channel\.path", key) and isinstance(value, str):
                inputs[names.of(value)] = None
        for path, digest in run._opened.items():
            if path in names.given or not leads_outside(path):
                inputs[names.of(path)] = digest
    return dict(sorted(inputs.items()))


def _write_command(
    top: Path, conclusion: Conclusion, origin: Provenance, runs: list[BundledRun]
) -> BundledCommand:
    experiment = origin.experiment
    text = experiment if isinstance(experiment, str) else tomlkit.dumps(experiment)
    name = f"{conclusion.experiment}.toml"
    files = {name: text.encode()} | {file: source.encode(LOSSLESS) for file, source in origin.modules.items()}
    # The files may have been edited between the sweep and the search.
    clashes = any((top / file).exists() and (top / file).read_bytes() != files[file] for file in files)
    folder = Path(conclusion.command if clashes else "")
    for file, content in files.items():
        (top / folder / file).parent.mkdir(parents=True, exist_ok=True)
        (top / folder / file).write_bytes(content)
    return BundledCommand(
        name=conclusion.command,
        experiment=(folder / name).as_posix(),
        overrides=origin.overrides,
        modules=list(origin.modules),
        runs=runs,
    )


def _anonymous(record: SomeRecord, names: ShortNames) -> SomeRecord:
    """Return a record with short names for its paths, and without its errors."""

    def without_errors(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(without_errors, value))
        if not isinstance(value, dict):
            return value
        cleaned = {key: without_errors(entry) for key, entry in value.items()}
        return cleaned | ({"error": _NO_ERROR} if isinstance(value.get("error"), str) else {})

    fields = without_errors(with_texts(record.model_dump(mode="json"), names.of))
    if "opened" in fields:
        fields["opened"] = {names.of(path): digest for path, digest in fields["opened"].items()}
    return record.model_validate(fields)


def _copy(run: Run, results: Path, names: ShortNames, *, by_search: bool) -> None:
    """The trained model stays out."""
    source = RunFolder(run.folder)
    manifest = source.manifest()
    copy = RunFolder(results / "runs" / run.folder.name)
    description = _anonymous(source.description(manifest), names)
    copy.create(description, _anonymous(manifest, names), source.metrics_only(manifest))
    request = Request(
        point=run.point, settings=run.settings, si_settings=run.si_settings, by_search=by_search
    )
    copy.add_request(_anonymous(request, names).changed(folder=".."))


def _write_reports(
    results: Path, layout: Layout | None, search: SearchRecord | None, names: ShortNames
) -> None:
    if layout:
        layout = _anonymous(layout.changed(provenance=None), names)
        layout.write(results)
        runs = layout.assign([run for run in read_runs(results) if not run._by_search])
        Results(runs, results, ReportScope(layout)).write_report()
    if search:
        search = _anonymous(search.changed(provenance=None), names)
        search.write(results)
        Search(search, results).write_report()


def _write_readme(top: Path, contents: Contents) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("airfed.bundles"), trim_blocks=True)
    lines = [_command_line(command) for command in contents.commands]
    text = templates.get_template("README.md").render(contents=contents, command_lines=lines)
    (top / "README.md").write_text(f"{text}\n", encoding="utf-8")


def _command_line(command: BundledCommand) -> str:
    overrides = command.overrides
    if command.name == "run":
        # Seeds of earlier commands may have joined those of the last.
        overrides = {key: value for key, value in overrides.items() if key not in ("seed", "sweep.seed")}
        overrides["sweep.seed"] = sorted({run.tried["seed"] for run in command.runs})
    options = [word for key, value in overrides.items() for word in ("--set", f"{key}={_inline(value)}")]
    return shlex.join(["airfed", command.name, command.experiment, *options, "--out", "again"])


def _inline(value: Any) -> str:
    """Return any value as TOML on one line."""
    array = tomlkit.array()
    array.append(value)
    return array.as_string()[1:-1]


def _require_no_own_paths(top: Path, files: Sequence[str], folders: Sequence[Path]) -> None:
    """The user's code and comments are never rewritten, so a path in them is refused."""
    own = [re.escape(str(folder)) for folder in (Path.home(), *folders) if folder.name]
    # The picture data in a page may hold any short word, but always beside other letters.
    pattern = re.compile(rf"(?<![\w+/])({'|'.join(own)})(?![\w+])")
    for name in (name for name in files if not name.endswith(_PICTURES)):
        for number, line in enumerate((top / name).read_text("utf-8", "replace").splitlines(), 1):
            if found := pattern.search(line):
                raise InputError(
                    f"{name}, line {number}, holds your path {found[1]}, and so is not bundled. Name files "
                    "relative to the experiment, and repeat the command that made these results."
                )
