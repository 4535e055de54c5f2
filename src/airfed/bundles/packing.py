"""Make a bundle. Its runs are copied without the author's paths, and its report is drawn from the copies."""

import json
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import tomlkit

from airfed.bundles import archive, selection
from airfed.bundles.anonymity import Renamer, require_no_paths
from airfed.bundles.contents import INDEX, RESULTS, BundledCommand, Contents
from airfed.core.digests import sha256_of
from airfed.core.errors import InputError
from airfed.report import html
from airfed.report.results import Results
from airfed.report.scope import ReportScope
from airfed.report.search import Search
from airfed.store.conclusions import Conclusion
from airfed.store.folder import RunFolder
from airfed.store.layout import Layout
from airfed.store.provenance import SOURCE_ENCODING, Provenance
from airfed.store.reading import read_runs
from airfed.store.records import Request
from airfed.store.run import Run
from airfed.store.searches import SearchRecord


def write(out: Path, layout: Layout | None, search: SearchRecord | None, path: Path) -> tuple[Contents, int]:
    """Return what the bundle holds, and how many of the stored runs it leaves out."""
    archive.require_replaceable(path)
    conclusions: list[Conclusion] = [one for one in (layout, search) if one]
    origins = [_provenance_of(conclusion, out) for conclusion in conclusions]
    renamer = Renamer.of(origins)
    stored = read_runs(out)
    swept = list(selection.asked_for(origins[0].runs, layout, stored, out)) if layout else []
    searched = [one.run for one in selection.of_search(search, stored, out)] if search else []
    runs = {run.folder: run for run in (*searched, *swept)}
    of_sweep = {run.folder for run in swept}

    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        for run in runs.values():
            _copy(run, top / RESULTS, renamer, by_search=run.folder not in of_sweep)
        _write_reports(top / RESULTS, layout, search, renamer)
        opened = {
            name: digest for run in runs.values() for name, digest in renamer.opened(run._opened).items()
        }
        inputs = dict.fromkeys(name for origin in origins for name in origin.inputs) | opened
        contents = Contents(
            versions=html.distinct(
                [*(run.versions for run in runs.values()), *(one.libraries for one in origins)]
            ),
            commands=[_write_command(top, *pair) for pair in zip(conclusions, origins, strict=True)],
            inputs=dict(sorted(inputs.items())),
            also_read=sorted({name for origin in origins for name in origin.also_read} - opened.keys()),
        )
        _write_readme(top, contents, sorted({run.settings["seed"] for run in swept}))
        return _seal(top, contents, path), len(stored) - len(runs)


def _provenance_of(conclusion: Conclusion, out: Path) -> Provenance:
    command = f"The last `airfed {conclusion.command}` in {out}"
    if conclusion.provenance is None:
        raise InputError(
            f"{command} is from a release that kept neither the experiment nor its code. Repeat it with this "
            "one."
        )
    if objects := conclusion.provenance.objects:
        named = ", ".join(f"{key} = {name}" for key, name in objects.items())
        raise InputError(
            f"{command} had Python values that no experiment file can hold: {named}. Name your code and data "
            'by their files, as in "mine:rule", write "none" for None, and repeat it.'
        )
    return conclusion.provenance


def _copy(run: Run, results: Path, renamer: Renamer, *, by_search: bool) -> None:
    """The trained model stays out."""
    source = RunFolder(run.folder)
    manifest = source.manifest()
    copy = RunFolder(results / "runs" / run.folder.name)
    description = renamer.record(source.description(manifest))
    copy.create(description, renamer.record(manifest), source.metrics_only(manifest))
    request = Request(
        point=run.point, settings=run.settings, si_settings=run.si_settings, by_search=by_search
    )
    copy.add_request(renamer.record(request).changed(folder=".."))


def _write_reports(
    results: Path, layout: Layout | None, search: SearchRecord | None, renamer: Renamer
) -> None:
    if layout:
        layout = renamer.record(layout.changed(provenance=None))
        layout.write(results)
        runs = layout.assign([run for run in read_runs(results) if not run._by_search])
        Results(runs, results, ReportScope(layout)).write_report()
    if search:
        search = renamer.record(search.changed(provenance=None))
        search.write(results)
        Search(search, results).write_report()


def _write_command(top: Path, conclusion: Conclusion, origin: Provenance) -> BundledCommand:
    experiment = origin.experiment
    text = experiment if isinstance(experiment, str) else tomlkit.dumps(experiment)
    name = f"{conclusion.experiment}.toml"
    files = {name: text.encode()}
    files |= {file: source.encode(SOURCE_ENCODING) for file, source in origin.modules.items()}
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
    )


def _write_readme(top: Path, contents: Contents, seeds: Sequence[int]) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("airfed.bundles"), trim_blocks=True)
    lines = [_command_line(command, seeds) for command in contents.commands]
    text = templates.get_template("README.md").render(contents=contents, command_lines=lines)
    (top / "README.md").write_text(f"{text}\n", encoding="utf-8")


def _command_line(command: BundledCommand, seeds: Sequence[int]) -> str:
    overrides = command.overrides
    if command.name == "run":
        # Seeds of earlier commands may have joined those of the last.
        overrides = {key: value for key, value in overrides.items() if key not in ("seed", "sweep.seed")}
        overrides["sweep.seed"] = seeds
    options = [word for key, value in overrides.items() for word in ("--set", f"{key}={_inline(value)}")]
    return shlex.join(["airfed", command.name, command.experiment, *options, "--out", "again"])


def _inline(value: Any) -> str:
    """Return any value as TOML on one line."""
    array = tomlkit.array()
    array.append(value)
    return array.as_string()[1:-1]


def _seal(top: Path, contents: Contents, path: Path) -> Contents:
    files = sorted(file.relative_to(top).as_posix() for file in top.rglob("*") if file.is_file())
    files = [name for name in files if "/.locks/" not in name]
    contents = contents.changed(files={name: sha256_of(top / name) for name in files})
    (top / INDEX).write_text(json.dumps(contents.model_dump(), indent=1), encoding="utf-8")
    require_no_paths(top, [*files, INDEX])
    archive.pack(top, [INDEX, *files], path)
    return contents
