"""Every setting of a run, in groups, so that a function can ask for just the group that it needs.

The command line's flags are made from these fields.
"""

import dataclasses
import math
import os
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.io import paths

# None until a recipe fills it in, which happens before anything reads it.
if typing.TYPE_CHECKING:
    FromRecipe = Any
else:
    FromRecipe = None
Recipe = Mapping[str, Any]  # Values for the settings that the user leaves at None.
Group = TypeVar("Group")


def setting(default: Any, help: str, **about: Any) -> Any:
    """Returns a dataclass field that is also a flag.

    `least` is its lowest value. A `free` one may change when a run resumes. A `path` is free, and
    is made absolute. A `rare` one is listed by --helpfull alone. Of a repeated flag the last value
    counts, unless it `repeats` (all are kept), `adds` (its lists are joined) or is taken `once`.
    """
    usual = {"help": help, "least": None, "path": False, "free": "path" in about}
    return dataclasses.field(default=default, metadata=usual | about)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data:
    dataset: str = setting("vqacp_v2", "The data set's name, as given to `lbsd prepare`.")
    data_dir: str | None = setting(
        None, "Where `lbsd prepare` put the data. Without it, VQA uses built-in scenes.", path=True
    )
    workdir: str | None = setting(None, "The run folder; by default one under runs/.", path=True)
    features: str | None = setting(None, "The feature store, if it has moved.", path=True)
    # Free, since the data's fingerprints already tell the versions apart.
    scenes_version: int | None = setting(
        None, "Of the built-in scenes; by default the newest.", least=1, free=True, rare=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Students:
    students: tuple[str, ...] = setting(
        ("lmh", "lmh"), "One method trains alone; two teach each other through LBSD."
    )
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # "lmh.entropy_weight"
    imports: tuple[str, ...] = setting(
        (), "Python files of methods or backbones.", path=True, repeats=True
    )
    backbone: str | FromRecipe = setting(None, "updn, ssl, smrl or siglip; or bert or xlnet.")
    teacher: str | None = setting(None, "A finished run, as IntroD's teacher.", path=True)
    train_teacher: tuple[str, ...] = setting((), "Students to train first, as IntroD's teacher.")
    teacher_epochs: int | None = setting(None, "Epochs for --train_teacher.", least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Peer:
    kl_coefficient: float = setting(2.0, "The weight of the peer term.", least=0)
    top_k: int = setting(3, "How many top answers the uncertainty looks at.", least=2)
    use_gu: bool = setting(True, "Weight the peer term by the generalization uncertainty.")
    divergence: Literal["kl", "js"] = setting("kl", "The peer term's divergence.")
    update_order: Literal["simultaneous", "sequential"] = setting(
        "simultaneous", "With sequential, the second student sees the updated first.", rare=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimisation:
    seed: int = setting(0, "Fixes weights, batches and dropout.", least=0)
    epochs: int | FromRecipe = setting(None, "Passes over the training data.", least=1, free=True)
    batch_size: int | FromRecipe = setting(None, "Examples a step, over all devices.", least=1)
    optimizer: Literal["adamax", "adam", "bert_adam"] | FromRecipe = setting(None, "The optimiser.")
    learning_rate: float | FromRecipe = setting(None, "The schedule's highest rate.", least=0)
    schedule: Literal["constant", "smrl", "dvqa", "linear", "warmup_linear"] | FromRecipe = setting(
        None, "How the learning rate changes."
    )
    clip_norm: float | FromRecipe = setting(None, "The largest gradient norm; 0 for any.", least=0)
    dropout: bool = setting(True, "Use the backbone's dropout in training.")
    random_image_weight: float = setting(0.0, "The random-image term's weight.", least=0)
    random_image_start: int = setting(0, "Epochs before the random-image term.", least=0, rare=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scoring:
    holdout: int = setting(
        8000, "Training examples held out for the ID score, at most 10%; 0 for none.", least=0
    )
    select: Literal["last", "holdout", "reweighted_holdout", "val", "test_holdout"] = setting(
        "last",
        "The epoch to keep: the last, or the best by this score. test_holdout is 10% of test.",
    )
    logit_adjustment: float = setting(0.0, "VQA: how much of each type's prior to take out.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskSettings:
    encoder: str | FromRecipe = setting(None, "The pretrained encoder: a hub name or a folder.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class VqaSettings(TaskSettings):
    metric: Literal["current", "legacy", "vqa"] = setting(
        "current", "The official VQA metric's version; vqa applies the current one to your tables."
    )
    objective: Literal["sigmoid", "softmax"] | FromRecipe = setting(None, "VQA's likelihood.")
    question_size: int | FromRecipe = setting(None, "The GRU's width.", least=1)
    joint_size: int | FromRecipe = setting(None, "The width of attention and fusion.", least=1)
    word_size: int | FromRecipe = setting(None, "The word vectors' width.", least=1)
    max_words: int | FromRecipe = setting(None, "Words kept of each question.", least=2)
    tokenizer: Literal["updn", "css", "mcb", "unicode"] | FromRecipe = setting(
        None, "How words are split.", rare=True
    )
    min_answer_count: int | FromRecipe = setting(
        None, "How often an answer must occur in training to be a class.", least=1
    )
    max_answers: int | FromRecipe = setting(None, "Answers to keep; 0 for all.", least=0, rare=True)
    sample_targets: bool | FromRecipe = setting(None, "Draw one answer each epoch.", rare=True)
    use_images: bool = setting(True, "If false, the model sees only the question.")
    skip_thoughts: str | None = setting(None, "S-MRL's pretrained GRU.", path=True, rare=True)
    hints: str | None = setting(None, "CSS's published hint scores, as JSON.", path=True, rare=True)
    questions_per_image: int = setting(
        8, "The most questions that share an image in a batch.", least=1, rare=True
    )
    pack_questions: bool = setting(True, "Run the GRU once for each prefix.", free=True, rare=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextSettings(TaskSettings):
    max_length: int | FromRecipe = setting(None, "The most tokens in one input.", least=24)
    doc_stride: int | FromRecipe = setting(None, "SQuAD: the windows' step.", least=1, rare=True)
    answer_sentence: int | FromRecipe = setting(
        None, "SQuAD: train on answers in this sentence; 5 is the fifth and later, 0 all.", least=0
    )
    bias_model: Literal["overlap", "hypothesis"] | FromRecipe = setting(None, "NLI's shortcut.")
    collapse: Literal["argmax", "sum"] | FromRecipe = setting(
        None, "3 labels to HANS's 2.", rare=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Machine:
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto", "The inputs of matrix products; auto takes bfloat16 where it is faster.", free=True
    )
    devices: int | None = setting(None, "Use only this many local devices.", least=1, free=True)
    shard_parameters: bool = setting(
        True, "With several devices, each stores only its part of the state.", free=True, rare=True
    )
    micro_batches: int | None = setting(
        None, "Accumulate gradients over this many; by default as memory needs.", least=1, free=True
    )
    require_accelerator: bool = setting(False, "Refuse to train on a CPU.", free=True)
    device_features: bool | None = setting(
        None, "Keep features on the device; by default on an accelerator, if they fit.", free=True
    )
    checkpoint_seconds: float = setting(600.0, "Save this often in an epoch.", least=0, free=True)
    tensorboard: bool = setting(False, "Also log to TensorBoard.", free=True)
    coordinator: str | None = setting(
        None, "For several hosts: the first one's HOST:PORT, or auto on a cluster.", free=True
    )
    process_count: int | None = setting(None, "How many hosts train.", least=1, free=True)
    process_id: int | None = setting(None, "This host's number, from 0.", least=0, free=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Machine, TextSettings, VqaSettings, Scoring, Optimisation, Peer, Students, Data):
    """A run's settings. Those left at None come from the recipe of its data set and backbone."""

    def __post_init__(self) -> None:
        parse_settings(self)
        object.__setattr__(self, "options", dict(self.options))
        if self.seed >= 2**32:
            raise UserError(f"--seed is {self.seed}, and must be below 2**32.")
        if len(self.students) not in (1, 2):
            raise UserError("--students takes one or two methods, as in --students=lmh,lmh.")
        if self.select in ("holdout", "reweighted_holdout") and not self.holdout:
            raise UserError(f"--select={self.select} needs a holdout. Leave out --holdout=0.")

    def replace(self, **changes: Any) -> "Config":
        return dataclasses.replace(self, **changes)

    def group(self, kind: type[Group]) -> Group:
        """Returns one group of the settings alone, as in `config.group(Peer)`."""
        names = [field.name for field in dataclasses.fields(typing.cast(Any, kind))]
        return kind(**{name: getattr(self, name) for name in names})

    def filled(self, recipe: Recipe) -> "Config":
        """Returns a copy in which the recipe supplies the settings that are still None."""
        return self.replace(**{k: v for k, v in recipe.items() if getattr(self, k) is None})

    def to_flags(self) -> str:
        """Returns a flag file that repeats the run, in any folder and on any machine."""
        local = ("workdir", "devices", "coordinator", "process_count", "process_id")
        values = {name: getattr(self, name) for name in SETTINGS if name not in local}
        lines = []
        for name, value in (values | dict(self.options)).items():
            if name == "imports":  # A line for each file, whose name may have a comma.
                lines += [f"--import={format_value(path)}\n" for path in value]
            elif value not in (None, ()):
                lines.append(f"--{name}={format_value(value)}\n")
        return "".join(lines)


SETTINGS = {field.name: field for field in dataclasses.fields(Config) if field.metadata}
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "1"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "0"], False)


def _absolute(path: str | tuple[str, ...]) -> Any:
    if isinstance(path, tuple):
        return tuple(map(_absolute, path))
    return os.path.abspath(paths.local(path))


def parse_settings(settings: Any) -> None:
    """Gives each field of a new dataclass the value that its flag would, from text if need be."""
    for field in dataclasses.fields(settings):
        value, about = getattr(settings, field.name), field.metadata
        if not about or value is field.default:
            continue
        value = parse_value(flag_name(field.name), value, field.type)
        if about["least"] is not None and value is not None and value < about["least"]:
            raise UserError(f"--{field.name} is {value}, and must be at least {about['least']}.")
        if about["path"] and value:
            value = _absolute(value)
        object.__setattr__(settings, field.name, value)


def flag_name(setting: str) -> str:
    return "import" if setting == "imports" else setting  # A keyword cannot name a field.


def format_value(value: Any) -> str:
    """Returns a value as a flag file holds it, in quotes if it would read differently without."""
    text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    if isinstance(value, bool):
        return text.lower()
    if not text.isprintable() or '"' in text or text.startswith("$"):
        return f"${text!r}"  # With escapes, as in a shell's $'...'.
    return f'"{text}"' if re.search(r" [#\\-]|=\s*'|^[' ]|[' ]$", text) else text


def parse_value(flag: str, value: Any, kind: Any) -> Any:
    """Returns `value` as the annotated type `kind`, reading it from text if need be."""
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        if value is None or value == "":
            return None
        kind = typing.get_args(kind)[0]
    if typing.get_origin(kind) is Literal:
        choices = typing.get_args(kind)
        if value not in choices:
            hint = did_you_mean(str(value), choices)
            raise UserError(f"--{flag} is {value!r}, and must be {' or '.join(choices)}.{hint}")
        return value
    if typing.get_origin(kind) in (tuple, Sequence):
        if isinstance(value, str | os.PathLike):
            value = [item.strip() for item in os.fspath(value).split(",")]
        texts = map(str, value)
        return tuple(parse_value(flag, text, typing.get_args(kind)[0]) for text in texts if text)
    if kind not in (bool, int, float, str):
        return value
    try:
        parsed = _BOOLEANS[str(value).lower()] if kind is bool else kind(str(value))
        if kind is float and not math.isfinite(parsed):
            raise ValueError
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "a whole number", float: "a finite number"}[kind]
        raise UserError(f"--{flag} is {value!r}, and must be {expected}.") from None
    return parsed
