"""`python -m experiments.study`: a study file to rows of configs, and those to runs."""

import dataclasses
import itertools
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from lbsd_jax import console
from lbsd_jax.cli import experiment, parsing, process
from lbsd_jax.cli.experiment import DataFlags
from lbsd_jax.cli.parsing import Argument, expand, split_command
from lbsd_jax.config import Config, parse_settings, setting
from lbsd_jax.errors import UserError
from lbsd_jax.io.paths import local


@dataclasses.dataclass(frozen=True)
class StudyFlags:
    workdir: str = setting("runs/study", "The study's folder.")
    row: tuple[str, ...] = setting((), "A name, then the flags of that row.", repeats=True)
    rows: tuple[str, ...] = setting((), "Run only these rows.")
    benchmarks: tuple[str, ...] = setting(("vqacp_v2",), "The data sets to train every row on.")
    seeds: tuple[int, ...] = setting((0, 1, 2), "The seeds to train every row with.")
    sweep: tuple[str, ...] = setting((), "FLAG=VALUE,VALUE...: a row for each value.", repeats=True)
    baseline: str | None = setting(None, "The row to compare with; by default the first.")
    teacher_seed: int | None = setting(None, "Give all seeds the one teacher of this seed.")
    paper: str = setting("", "The author whose published figures to prefer.", rare=True)
    jobs: int | None = setting(None, "Runs at a time; by default what suits the machine.", least=1)
    job_index: int = setting(0, "In a job array: this job's number, from 0.")
    job_count: int = setting(1, "In a job array: the number of jobs.")

    def __post_init__(self) -> None:
        parse_settings(self)
        if not (self.seeds and self.benchmarks):
            raise UserError("--seeds and --benchmarks cannot be empty. Give at least one of each.")
        if not 0 <= self.job_index < self.job_count:
            raise UserError("--job_index counts from 0, and must be below --job_count.")


FLAGS = parsing.flags_of(StudyFlags, DataFlags)
_USAGE = """Trains methods by seeds by benchmarks. The same command continues.

  python -m experiments.study --flagfile=table2.flags --download --workdir=W --seeds=0,1,2

Any flag of a single run also works: before a --row it is a default, and after it, it wins."""
_PAIR_ONLY = {"kl_coefficient", "top_k", "use_gu", "divergence", "update_order"}


def _row(argument: Argument, folders: Sequence[Path]) -> tuple[str, list[Argument]]:
    """Returns the name and the flags of one `--row`."""
    try:
        name, *words = shlex.split(argument.value or "")
    except ValueError:
        name, words = "", []
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise argument.error("Write --row=NAME FLAGS..., with a name of letters, digits and _.")
    if argument.folder:
        folders = [argument.folder, *folders]
    flags = split_command(words, parsing.booleans_of(experiment.FLAGS), argument.place)
    return name, expand(flags, folders)


def _applies(flag: str, config: Config) -> bool:
    """Tells whether a flag changes a row. An option of a method changes only that method's rows."""
    if "." in flag:
        return flag.partition(".")[0] in (*config.students, *config.train_teacher, config.backbone)
    return len(config.students) == 2 or flag not in _PAIR_ONLY


def _swept(
    name: str, arguments: list[Argument], sweeps: Sequence[str]
) -> Iterator[tuple[str, list[Argument]]]:
    """Yields a row's name and flags for each combination of the swept values."""
    config, axes = experiment.to_config(arguments, ""), []
    for sweep in sweeps:
        flag, _, values = sweep.lstrip("-").partition("=")
        if not values or "/" in values:
            raise UserError(f"--sweep is {sweep!r}. Write FLAG=VALUE,VALUE, as in top_k=2,3,5.")
        if _applies(flag, config):
            axes.append([Argument(flag, value.strip(), "--sweep: ") for value in values.split(",")])
    for point in itertools.product(*axes):
        label = "-".join([name, *(f"{flag.name}={flag.value}" for flag in point)])
        yield label, [*arguments, *point]


def _rows(
    arguments: Sequence[Argument], flags: StudyFlags, folders: Sequence[Path]
) -> dict[str, list[Argument]]:
    """Returns the flags of each row that is to be trained, by name."""
    of_study = parsing.flags_of(StudyFlags).keys() - {"row"}
    common = [argument for argument in arguments if argument.name not in of_study]
    rows = {}
    for place, argument in enumerate(common):
        if argument.name == "row":
            name, row_flags = _row(argument, folders)
            if name in rows:
                raise argument.error(f"Two rows are called {name}. Rename one.")
            in_order = [*common[:place], *row_flags, *common[place:]]
            rows[name] = [flag for flag in in_order if flag.name != "row"]
    rows = rows or {"-".join(experiment.to_config(common, "").students): common}
    if unknown := set(flags.rows) - set(rows):
        raise UserError(f"--rows has {', '.join(unknown)}, and the rows are {', '.join(rows)}.")
    chosen = flags.rows or rows
    swept = dict(row for name in chosen for row in _swept(name, rows[name], flags.sweep))
    for flag in (sweep.lstrip("-").partition("=")[0] for sweep in flags.sweep):
        if "." in flag and not any(f"-{flag}=" in label for label in swept):
            raise UserError(
                f"--sweep has {flag}, and no row uses {flag.partition('.')[0]}. Add one."
            )
    return swept


def _study(argv: Sequence[str], folders: Sequence[Path]) -> int:
    arguments = parsing.read_arguments(argv, _USAGE, FLAGS, folders, experiment.FLAGS)
    flags = parsing.split_off(StudyFlags, arguments)[0]
    data_flags = parsing.split_off(DataFlags, arguments)[0]
    for argument in arguments:
        if argument.name in ("seed", "dataset"):
            plural = "seeds" if argument.name == "seed" else "benchmarks"
            raise argument.error(f"A study takes --{plural}, not --{argument.name}.")
    rows, baseline = _rows(arguments, flags, folders), flags.baseline
    if baseline not in rows and (flags.rows or flags.sweep):  # Left out, or renamed.
        baseline = next((name for name in rows if name.startswith(f"{baseline}-")), None)
    process.prepare_for_training()
    process.leave_gpus_to_workers(flags.jobs)
    from lbsd_jax.cli import planning, scheduling
    from lbsd_jax.training.study import Study, began_without_holdout, conclude, status_table

    workdir = local(flags.workdir).absolute()
    typed = {name: planning.TypedRun.of(row) for name, row in rows.items()}
    configs = {name: run.to_train(flags.benchmarks) for name, run in typed.items()}
    if began_without_holdout(workdir, (*flags.benchmarks, "scenes")):
        for name, config in configs.items():
            if config.select == "test_holdout" and all(a.name != "holdout" for a in rows[name]):
                configs[name] = config.replace(holdout=0)
    study = Study(workdir, configs, flags.benchmarks, flags.seeds, baseline, flags.teacher_seed)
    missing = planning.missing_data(list(typed.values()), flags.benchmarks)
    jobs = study.jobs(needs_data=not (data_flags.preview or missing))
    if data_flags.preview or missing:
        unbegun = [job.identity.config for job in jobs if not job.folder.exists]
        planning.show(missing, data_flags, unbegun)
    console.say(status_table(jobs))
    if data_flags.preview:
        return 0
    devices = planning.prepare(missing, list(configs.values()))
    jobs = study.jobs() if missing else jobs
    count = scheduling.job_count(jobs, flags.jobs or (1 if flags.job_count > 1 else None))
    study.record()
    status = scheduling.run_jobs(jobs[flags.job_index :: flags.job_count], count)
    console.say(f"\n{status_table(jobs)}\n")
    have_ended = all(job.is_finished or job.failure.exists() for job in jobs)
    if devices.is_main_host and have_ended:
        conclude(jobs, workdir, flags.paper)
    return status


def main(flag_folder: Path, argv: Sequence[str] | None = None) -> int:
    """Runs a study, and returns the exit status: not 0 if any run failed."""
    folders = [flag_folder, flag_folder / "studies"]
    return parsing.run(lambda: _study(sys.argv[1:] if argv is None else argv, folders))
