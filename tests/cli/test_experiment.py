import re

import pytest

from experiments import FLAG_FILES
from lbsd_jax import UserError
from lbsd_jax.cli import parsing
from lbsd_jax.cli.experiment import FLAGS, to_config
from lbsd_jax.training.methods import METHODS
from lbsd_jax.training.recipes import resolve
from tests import toy


def parse(*words):
    return to_config(
        parsing.read_arguments(list(map(str, words)), "", FLAGS, [FLAG_FILES]), "vqacp_v2"
    )


def test_later_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = resolve(parse("--flagfile=small.flags", "--flagfile", "lmh.flags", "--joint_size=7"))
    assert (config.students, config.learning_rate) == (("lmh", "lmh"), 0.002)
    assert (config.question_size, config.joint_size) == (256, 7)
    paper = resolve(parse())
    assert (paper.question_size, paper.joint_size, paper.batch_size, paper.epochs) == (
        512,
        2048,
        512,
        30,
    )


@pytest.mark.parametrize("path", sorted(FLAG_FILES.glob("*.flags")), ids=lambda path: path.name)
def test_every_packaged_method_file_parses(path):
    config = parse(f"--flagfile={path.name}")
    methods = config.students + config.train_teacher
    if path.name == "laptop.flags":  # It goes before any method's file, and has options for each.
        methods = METHODS.built_in
    assert set(config.options) <= set(METHODS.options(methods, config.options))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff--seed=2\r\n--use_gu=false\r\n".encode(),
        "--seed=2\n--nouse_gu".encode("utf-16"),
        b"  # a comment\n\n  --seed 2\n--use_gu false\n",
        b"--seed=2  # why not\n--use-gu = 'false'\n",
        b"--seed=2 --use_gu=False\n",
    ],
)
def test_any_ordinary_flag_file_is_understood(content, tmp_path):
    (tmp_path / "f.flags").write_bytes(content)
    config = parse(f"--flagfile={tmp_path / 'f.flags'}")
    assert (config.seed, config.use_gu) == (2, False)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--sead=2", "flag 'sead'. Did you mean: seed"),
        ("--lr 2", "flag 'lr'"),
        ("--nouse_gu false", "does not take an argument"),
        ("--undefok=seed", "flag 'undefok'"),
        ("seed=2", "not a flag"),
        ("--seed=two", "whole number"),
        ("--seed", "Missing value"),
        ("--flagfile=f.flags", "includes itself"),
        ("--flagfile=lhm.flags", "does not exist"),
    ],
)
def test_any_other_line_is_refused_by_number(line, words, tmp_path):
    (tmp_path / "f.flags").write_text(f"# fine\n{line}\n")
    with pytest.raises(UserError, match=r"f\.flags, line 2") as refusal:
        parse(f"--flagfile={tmp_path / 'f.flags'}")
    assert words in str(refusal.value)


def test_a_switch_takes_its_value_after_a_space():
    assert parse("--use_gu", "false").use_gu is False


def test_odd_paths_survive_the_saved_flags(tmp_path):
    config = parse("--data_dir=/my data/50% #1/it's", "--lmh.entropy_weight=0.1")
    (tmp_path / "f.flags").write_text(config.to_flags())
    assert parse(f"--flagfile={tmp_path / 'f.flags'}") == config


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--top_k=1", "at least 2"),
        ("--bogus", "flag 'bogus'"),
        ("stray", "not a flag"),
        ("--students=lhm", "Did you mean"),
        ("--students=lm,lm,lm", "one or two"),
        ("--lmh.entropy=1", "Did you mean entropy_weight?"),
        ("--backbone=bert", "is 'bert'; custom takes"),
        ("--learning_rate=nan", "finite"),
        ("--data_dir=/nowhere", "lbsd prepare custom"),
        pytest.param("--require_accelerator", "no GPU or TPU", marks=toy.CPU_ONLY),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing(flag, words, toy_data, tmp_path, experiment):
    arguments = f"--data_dir={toy_data}", f"--workdir={tmp_path / 'run'}", *toy.FLAGS
    assert words in experiment("custom", *arguments, flag, status=2)
    assert not toy.snapshot(tmp_path)


def test_help_lists_the_flags(experiment, lbsd):
    assert "--kl_coefficient: The weight of the peer term.\n    (default: '2.0')" in experiment(
        "vqacp_v2", "--help"
    )
    assert "--test_ids" in lbsd("prepare", "--help")


def test_rare_flags_are_listed_by_helpfull_alone(capsys):
    listed = {}
    for flag in ("--help", "--helpfull"):
        with pytest.raises(parsing.HelpShown):
            parse(flag)
        listed[flag] = set(re.findall(r"^  --(?:\[no\])?(\w+)", capsys.readouterr().out, re.M))
    assert listed["--helpfull"] == set(FLAGS)
    assert "epochs" in listed["--help"]
    assert not {"pack_questions", "scenes_version", "max_answers"} & listed["--help"]
