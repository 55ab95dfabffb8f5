"""Fills in the settings that the user leaves out. A begun run keeps those that it began with."""

from typing import Any

from lbsd_jax import console
from lbsd_jax.benchmarks import scenes
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.config import SETTINGS, Config, Recipe
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.training.backbones.base import BACKBONES
from lbsd_jax.training.methods import METHODS
from lbsd_jax.training.runs import migrate
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.identity import default_workdir
from lbsd_jax.training.tasks.base import task_named

# A teacher reads its student's batches, so these must agree. The others only default to its.
SHARED_WITH_TEACHER = """backbone tokenizer max_words min_answer_count max_answers sample_targets
    encoder max_length doc_stride answer_sentence bias_model""".split()
_LIKE_THE_TEACHERS = ("objective", "question_size", "joint_size", "word_size")


def with_data(config: Config) -> Config:
    """Points a run that has no data folder to the built-in data, and says so."""
    name, benchmark = config.dataset, benchmark_of(config.dataset, config.data_dir)
    if name == benchmark.stand_in:
        return _with_scenes_version(config)
    if config.data_dir:
        return config
    how = f"run `lbsd prepare {name} --data_dir=data {benchmark.how}`, then add --data_dir=data"
    if "source" in benchmark.options:  # It has official files.
        how = "add --download, and --preview to see first what that takes"
    if not benchmark.stand_in:
        raise UserError(f"{name} has no built-in data. To get it, {how}.")
    console.say(
        f"No --data_dir: training on the built-in {benchmark.stand_in}, not on {name}.\n"
        f"For the real data, {how}.\n"
        "See docs/how-to/benchmark.md."
    )
    return _with_scenes_version(config.replace(dataset=benchmark.stand_in))


def _with_scenes_version(config: Config) -> Config:
    """Keeps a begun run or study, or a teacher's student, on the scenes that it began with."""
    if config.scenes_version:
        return config
    for place in (config.workdir or default_workdir(config), config.teacher):
        if place:
            folder = RunFolder(place).path
            records = [*folder.glob("run.json"), *folder.glob(f"{config.dataset}/*/*/run.json")]
            if records:
                begun = RunFolder(records[0].parent).config
                return config.replace(scenes_version=begun.scenes_version)
    return config.replace(scenes_version=scenes.NEWEST)


def _owner(flag: str) -> str:
    """Returns the method or backbone that an option such as `lmh.gate_cap` belongs to."""
    return flag.partition(".")[0]


def _default_recipe(
    config: Config, backbone_name: str, dataset: Dataset | None, begun: RunFolder | None
) -> dict[str, Any]:
    """Returns the benchmark's recipe, under the backbone's, under what suits the data."""
    benchmark = benchmark_of(config.dataset, config.data_dir)
    task, backbone = task_named(benchmark.task), BACKBONES[backbone_name]()
    if not issubclass(task, backbone.tasks):
        able = [name for name, spec in BACKBONES.classes.items() if issubclass(task, spec.tasks)]
        raise UserError(
            f"--backbone is {backbone_name!r}; {config.dataset} takes {' or '.join(able)}."
        )
    recipe = {**benchmark.recipe, **backbone.recipe, "backbone": backbone_name}
    if dataset:
        recipe |= benchmark.suited_to(dataset)
        recipe |= backbone.suited_to(config.group(task.settings_group), dataset)
        for name, value in task.suited_to(dataset).items():
            # A begun run reads its questions as it always has, even if it recorded no recipe.
            recipe[name] = getattr(begun.config, name) if begun else value
    # The options of a built-in method mean nothing to a user's one that has taken its name.
    users = METHODS.classes.keys() - METHODS.built_in
    return {k: value for k, value in recipe.items() if k in SETTINGS or _owner(k) not in users}


def _teachers_recipe(teacher: Config, backbone_name: str) -> dict[str, Any]:
    recipe = {name: getattr(teacher, name) for name in (*SHARED_WITH_TEACHER, *_LIKE_THE_TEACHERS)}
    return recipe | {k: value for k, value in teacher.options.items() if _owner(k) == backbone_name}


def _settings_in(recipe: Recipe) -> dict[str, Any]:
    return {name: value for name, value in recipe.items() if name in SETTINGS}


def _options(config: Config, recipe: Recipe) -> dict[str, Any]:
    """Returns the parsed options of the run's methods and backbone."""
    methods = config.students + config.train_teacher
    if config.backbone in methods:
        raise UserError(f"A method and a backbone are both called {config.backbone}. Rename one.")
    chosen = {flag: value for flag, value in recipe.items() if "." in flag} | dict(config.options)
    backbones = BACKBONES.classes.keys() - methods
    of_backbones = {flag: value for flag, value in chosen.items() if _owner(flag) in backbones}
    of_methods = {flag: value for flag, value in chosen.items() if flag not in of_backbones}
    built_in = [name for name in methods if name in METHODS.built_in]
    options = METHODS.options(methods, of_methods)
    options = migrate.listed_options(options, METHODS.options(built_in, {}))
    return options | BACKBONES.options([config.backbone], of_backbones)


def earlier_start(config: Config, backbone_name: str) -> RunFolder | None:
    """Returns the run itself, or else another seed of its study's row, so that the two pool."""
    if not config.workdir:
        return None
    run = RunFolder(config.workdir)
    if run.exists:
        return run
    row = run.path.absolute().parent
    if not (row.parent.parent / "study.json").is_file():
        return None
    for record in sorted(row.glob("seed*/run.json")):
        other = RunFolder(record.parent)
        if (other.config.students, other.config.backbone) == (config.students, backbone_name):
            return other
    return None


def resolve(
    config: Config, dataset: Dataset | None = None, teacher: Config | None = None
) -> Config:
    """Fills in unset settings. Later wins: benchmark, backbone, data, teacher, an earlier start."""
    usual_backbone = benchmark_of(config.dataset, config.data_dir).recipe["backbone"]
    backbone_name = config.backbone or (teacher.backbone if teacher else usual_backbone)
    begun = earlier_start(config, backbone_name)
    recipe = _default_recipe(config, backbone_name, dataset, begun)
    if teacher:
        recipe |= _teachers_recipe(teacher, backbone_name)
    # A begun run gains no option, and nor do its saved flags, which leave nothing to a recipe.
    if begun:
        recipe = _settings_in(recipe) | begun.recipe()
    elif config.filled(_settings_in(recipe)) == config:
        recipe = {}
    filled = config.filled(_settings_in(recipe))
    return filled.replace(options=_options(filled, recipe))
