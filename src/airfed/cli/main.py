"""The commands. Heavy libraries load inside them, so that `--help` answers at once."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import airfed
from airfed.cli.command import Command
from airfed.cli.printing import (
    FAILED,
    plain_messages,
    print_designs,
    print_json,
    print_link,
    print_table,
    say,
    say_trainers,
    stdout_kept_clean,
)

app = typer.Typer(
    help="Simulate and design federated learning over radio links. Start with: airfed run quickstart",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # In plain mode, the Typer that Flower allows (before 0.21.1) prints a backslash before each bracket.
    rich_markup_mode="markdown",
)

Experiment = Annotated[str, typer.Argument(help="A TOML file, or a bundled experiment from `airfed list`.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help='Change a setting, as in "link.max_power=5 dBm". Repeatable.'
    ),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where to store the runs.  [default: results/NAME]")
]
Folder = Annotated[
    Path,
    typer.Argument(
        metavar="DIR", help="The folder that `airfed run` wrote to, or a file in its conclusions."
    ),
]
Baseline = Annotated[
    str | None, typer.Option(metavar="NAME", help="The case to compare with.  [default: the first]")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else, on stdout.")]
Threads = Annotated[int | None, typer.Option(help="Threads of each run.  [default: its share of the cores]")]
Workers = Annotated[int | None, typer.Option(help="Runs side by side.  [default: what suits the cores]")]
Device = Annotated[
    str,
    typer.Option(
        metavar="cpu|cuda", help="Where to train and draw the channel. cuda:1 and cuda:0,1 name GPUs."
    ),
]
Tf32 = Annotated[bool, typer.Option("--tf32", help="Let a GPU train with ten bits of precision in products.")]
Ray = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help='Run on the Ray cluster at HOST:PORT or "auto"; "local" starts one.'
    ),
]


def _version(asked: bool) -> None:
    if asked:
        print(f"airfed {airfed.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    # A terminal without Greek letters must not cost the result.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _parse(overrides: list[str] | None) -> dict[str, Any]:
    from airfed.experiments.reading import parse_override

    parsed: dict[str, Any] = {}
    for key, value in map(parse_override, overrides or ()):
        # Overrides apply in order, so a repeated key must move to the end.
        parsed.pop(key, None)
        parsed[key] = value
    return parsed


def _typed(path: Path) -> str:
    return f'"{path}"' if " " in str(path) else str(path)


def _say_report(page: Path) -> None:
    say(f"Report: {page}")
    say(f"Figures: {page.with_name('figures')}")


@app.command(cls=Command)
def run(
    experiment: Experiment,
    out: Out = None,
    overrides: Overrides = None,
    workers: Workers = None,
    threads: Threads = None,
    device: Device = "cpu",
    ray: Ray = None,
    as_json: Json = False,
    force: Annotated[
        bool, typer.Option("--force", help="Train anew. The stored runs move to DIR/replaced.")
    ] = False,
    tf32: Tf32 = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write TensorBoard's event files into DIR/tensorboard.")
    ] = False,
) -> None:
    """Train every point of a sweep and write a report. Run again, it resumes."""
    with plain_messages() as said:
        with stdout_kept_clean():
            results = airfed.run(
                experiment,
                _parse(overrides),
                out=out,
                workers=workers,
                threads=threads,
                device=device,
                ray=ray,
                force=force,
                tf32=tf32,
                tensorboard=tensorboard,
            )
        if as_json:
            from airfed.analysis.series import used_point

            keys = ("status", "rounds", "final", "seconds_per_round", "trainer", "trainer_reason")
            print_json(
                [
                    {"case": run.case, "point": used_point(run), "folder": str(run.folder)}
                    | {key: getattr(run, key) for key in keys}
                    for run in results.runs
                ]
            )
        else:
            print_table(results.table(as_text=True))
        say_trainers(results.runs)
        for note in dict.fromkeys(note for stored in results.runs for note in stored.notes):
            if note not in said:
                say(f"Note: {note}")
        failed = [stored for stored in results.runs if stored.status == "failed"]
        for stored in failed:
            say(f"The run in {stored.folder} failed:\n{stored.error}")
        _say_report(results._whole_folder().write_report())
    raise typer.Exit(FAILED if failed else 0)


@app.command(cls=Command)
def compare(
    folder: Folder,
    baseline: Baseline = None,
    metric: Annotated[
        str | None, typer.Option(help="Whose final value to compare.  [default: test_accuracy, or the loss]")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="TOTAL=AMOUNT", help='Stop every run at a budget, such as "total_time_s=30 s".'),
    ] = None,
    target: Annotated[
        float | None, typer.Option(help="For a metric such as time_to_target_s.  [default: the experiment's]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Test each case against a baseline, seed by seed, at each swept point."""
    with plain_messages():
        results = airfed.load_results(folder)
        if as_json:
            print_json(results.compare(baseline, metric, at=at, target=target).to_dict("records"))
        else:
            print_table(results.compare(baseline, metric, at=at, target=target, as_text=True))
            print(results.verdict(baseline, metric, at=at, target=target))


@app.command(cls=Command)
def search(
    experiment: Experiment,
    out: Out = None,
    overrides: Overrides = None,
    baseline: Baseline = None,
    workers: Workers = None,
    threads: Threads = None,
    device: Device = "cpu",
    ray: Ray = None,
    as_json: Json = False,
    tf32: Tf32 = False,
) -> None:
    """Find the minimum power, ports, rounds, time or energy that meets a target. Run again, it resumes."""
    with plain_messages():
        with stdout_kept_clean():
            resources: dict[str, Any] = {"workers": workers, "threads": threads, "device": device, "ray": ray}
            found = airfed.search(
                experiment, _parse(overrides), baseline=baseline, out=out, tf32=tf32, **resources
            )
        if as_json:
            print_json(found.table().to_dict("records"))
        else:
            print_table(found.table(as_text=True))
        _say_report(found.write_report())
    raise typer.Exit(FAILED if found.errors else 0)


@app.command(cls=Command)
def link(
    experiment: Experiment,
    symbols: Annotated[
        int | None,
        typer.Option(help="OFDM symbols for each point, in whole rounds.  [default: 20,000, or 500 rounds]"),
    ] = None,
    updates: Annotated[
        str, typer.Option(metavar="real|gaussian", help="The first round's updates, or independent ones.")
    ] = "real",
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where to write the plot of a sweep.  [default: results/NAME, but not with --json]",
        ),
    ] = None,
    overrides: Overrides = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure a radio link alone, by repeating the first round on independent channels."""
    with plain_messages():
        with stdout_kept_clean():
            options: dict[str, Any] = {"symbols": symbols, "updates": updates, "threads": threads}
            frame = airfed.measure_link(experiment, _parse(overrides), **options)
        swept = list(frame.select_dtypes(exclude=["number", "bool"]))
        if as_json:
            keys = [key for key in swept if key != "case"]
            rows = frame.to_dict("records")
            heads = [
                {"case": row.pop("case", None), "point": {key: row.pop(key) for key in keys}} for row in rows
            ]
            print_json([head | row for head, row in zip(heads, rows, strict=True)])
        else:
            print_link(frame)
        if out or (set(swept) - {"seed"} and not as_json):
            from airfed.report import style

            folder = out or Path("results", Path(experiment).stem)
            style.save(airfed.plot_link(frame), folder, "link")
            say(f"Figure: {folder / 'link.png'}")


@app.command(cls=Command)
def design(
    experiment: Experiment,
    overrides: Overrides = None,
    as_json: Json = False,
    sensitivity: Annotated[
        bool,
        typer.Option(
            "--sensitivity", help="Add how it fares with other jitter, interference or a lost follower."
        ),
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where to write the JSON, the map, and the figures of a sweep.",
            file_okay=False,
        ),
    ] = None,
) -> None:
    """Design a swarm for the most arrivals or the least time, energy or error, or assess a fixed design."""
    with plain_messages():
        with stdout_kept_clean():
            designs = airfed.design(experiment, _parse(overrides), sensitivity=sensitivity)
        document = designs if designs[0]["point"] or designs[0]["case"] else designs[0]
        if as_json:
            print_json(document)
        print_designs(designs, tables=not as_json)
        if out:
            from airfed.report.design_files import write_designs

            for path in write_designs(designs, document, out):
                say(f"Wrote {path}")
    raise typer.Exit(0 if all(one["feasible"] for one in designs) else FAILED)


@app.command(cls=Command)
def report(
    folder: Folder,
    target: Annotated[
        float | None, typer.Option(help="The accuracy (such as 0.9) or loss gap to count rounds to.")
    ] = None,
    baseline: Baseline = None,
) -> None:
    """Rebuild the report of the stored runs, and that of the last search."""
    from airfed.api import load_all

    with plain_messages():
        results, found = load_all(folder)
        if results:
            page = results.write_report(target, baseline=baseline)
            print_table(results.table(target, as_text=True))
            say(f"Report: {page}")
        elif baseline or target:
            say("A search keeps its own baseline and target. Repeat it to change them.")
        if found:
            print_table(found.table(as_text=True))
            say(f"Report of the search: {found.write_report()}")


@app.command(cls=Command)
def bundle(
    folder: Folder, path: Annotated[Path, typer.Argument(metavar="FILE", help="The ZIP file to write.")]
) -> None:
    """Pack an experiment with its code, versions, metrics and figures for a reviewer. Data stay out."""
    with plain_messages():
        written = airfed.bundle(folder, path)
        print(
            f"Wrote {path} ({written.stat().st_size / 1e6:.1f} MB). To check it: airfed verify {_typed(path)}"
        )


@app.command(cls=Command)
def verify(
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="What `airfed bundle` wrote, or its unpacked folder.")
    ],
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the data files are.  [default: beside the bundle]"),
    ] = None,
    all_runs: Annotated[bool, typer.Option("--all", help="Train every run, and not a sample.")] = False,
    workers: Workers = None,
    threads: Threads = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Train a sample of a bundle's runs again, and compare. This runs the bundle's code."""
    with plain_messages():
        with stdout_kept_clean():
            resources: dict[str, Any] = {"workers": workers, "threads": threads, "device": device}
            found = airfed.verify(path, data=data, all_runs=all_runs, **resources)
        runs = found.table()
        if as_json:
            print_json(
                {"agreement": found.agreement, "faults": found.faults, "runs": runs.to_dict("records")}
            )
        else:
            if len(runs):
                print_table(
                    runs.drop(columns="reason").dropna(axis=1, how="all").rename(columns=str.capitalize)
                )
            print(found)
    raise typer.Exit(FAILED if found.faults else 0)


@app.command(cls=Command)
def reproduce(
    figure: Annotated[
        str,
        typer.Argument(
            help="fair-fl-3 to fair-fl-6, fair-fl-bounds, swarm-2 to swarm-4, ris-fl, niid-bench."
        ),
    ],
    quick: Annotated[bool, typer.Option("--quick", help="A smaller version, labelled so.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to store the runs and the figure.")] = Path(
        "results/papers"
    ),
    overrides: Overrides = None,
    workers: Workers = None,
    threads: Threads = None,
    device: Device = "cpu",
    ray: Ray = None,
    as_json: Json = False,
    tf32: Tf32 = False,
) -> None:
    """Draw a figure of a paper, and give a verdict on each of its claims."""
    with plain_messages():
        with stdout_kept_clean():
            resources: dict[str, Any] = {"workers": workers, "threads": threads, "device": device, "ray": ray}
            done = airfed.reproduce(figure, _parse(overrides), quick=quick, out=out, tf32=tf32, **resources)
        claims = done.claims.to_dict("records")
        if as_json:
            print_json({"title": done.title, "quick": quick, "figure": str(done.path), "claims": claims})
        else:
            print(done.title)
            for claim in claims:
                print("\n{verdict:>12}  {claim}\n{0:14}{measured}".format("", **claim))
        say(f"\nFigure: {done.path}")


@app.command("list", cls=Command)
def list_(
    kind: Annotated[
        str | None,
        typer.Argument(
            help="A kind such as jakes, a role such as channel, or a table such as training or "
            "link.sounding. The top level of a file is called experiment."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the bundled experiments and the built-in components, or one component's settings."""
    with plain_messages():
        if as_json:
            print_json(airfed.catalogue(kind).to_dict("records"))
        elif kind is None:
            frame = airfed.catalogue()
            print_table(frame.assign(role=frame["role"].mask(frame["role"].duplicated(), "")))
            say("For settings and their defaults: airfed list KIND, or airfed list experiment")
        else:
            from airfed.cli.listing import listing

            print(listing(kind))


@app.command(cls=Command)
def init(
    name: Annotated[str, typer.Argument(help="A bundled experiment.")] = "quickstart",
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="Where to write it.")] = Path(),
) -> None:
    """Write a commented copy of a bundled experiment to edit."""
    with plain_messages():
        path = airfed.init(name, folder)
        print(f"Wrote {path}. Edit it, then: airfed run {_typed(path)}")
