"""An audit's tables."""

from collections.abc import Iterator, Mapping, Sequence

from lbsd_jax.auditing.evidence import BLIND, SEEN, SHUFFLED
from lbsd_jax.auditing.findings import Measured, judged_splits, score_of, sign, with_bounds
from lbsd_jax.auditing.marking import BOUND, HELD_OUT
from lbsd_jax.auditing.results import RULES, Results, hundredths
from lbsd_jax.evaluation import statistics
from lbsd_jax.report import latex
from lbsd_jax.report.formats import Table, p_value
from lbsd_jax.tasks.vqa.free_form import RULE

_INTERVALS = "In brackets is the 95% interval, which covers the choice of images."
_PROBES = {SHUFFLED: "extracted, shuffled", BLIND: "extracted, blank image"}
_SOURCES = {
    "train": "The priors are those of the training set.",
    "annotations": "Each image's priors are taken from other images of these annotations.",
}
_MEASURES = {
    "common": "right on common answers",
    "rare": "right on rare answers",
    "says_prior": "answers that are the prior's",
    "wrong_is_prior": "wrong answers that are the prior's",
    "wrong_is_prior_by_chance": "the same, by chance",
    "over_best_fixed": "lead over the best fixed answers",
    SHUFFLED: "score, images shuffled",
    f"over_{SHUFFLED}": "points lost to shuffling",
    f"same_{SHUFFLED}": "answers unchanged by shuffling",
    BLIND: "score, blank image",
    f"over_{BLIND}": "points lost to a blank image",
    f"same_{BLIND}": "answers unchanged by a blank image",
    "pairs_both_right": "pairs with both right",
    "pairs_same_answer": "pairs with one answer to both",
}


def _cell(results: Results, section: str, split: str, model: str, name: str = "overall") -> str:
    score = score_of(results, section, split, model, name)
    return statistics.shown(score._replace(value=hundredths(score.value)), ".2f")


def _plain(value: float) -> str:
    return f"{hundredths(value):.2f}"


def _names(results: Results, split: str) -> list[str]:
    return list(results[SEEN][split][results["models"][0]])


def _controls(results: Results) -> dict[str, str]:
    """Returns the blind guesses' titles. Without training's, the prior is the held-out one."""
    titles = {"prior": "prior", "inverted_prior": "inverted prior", "chance": "chance"}
    if results["priors_from"] == "train":
        titles[HELD_OUT] = "prior of other test images"
    return titles


def scores_table(results: Results, split: str) -> Table:
    names = _names(results, split)
    rules = [rule for rule in RULES if results[rule]]
    probes = {view: title for view, title in _PROBES.items() if results[view]}
    extras, measures = [*rules, *probes.values()], results["diagnosis"][split]
    rows = [
        [
            model,
            *(_cell(results, SEEN, split, model, name) for name in names),
            *(_cell(results, rule, split, model).partition(" ")[0] for rule in rules),
            *(_plain(own[view]["value"]) if view in own else "" for view in probes),
        ]
        for model, own in measures.items()
    ]
    blind = {f"control: {title}": key for key, title in _controls(results).items()}
    note = f"In percent: {results['metric']}. {_INTERVALS} {_SOURCES[results['priors_from']]}"
    if results["splits"][split]["types_are_coarse"]:
        blind["bound: best fixed answers"] = BOUND
        note += " The bound chooses one answer for each question type with the truth in hand."
    for title, key in blind.items():
        cells = (_plain(results["controls"][split][key][name]) for name in names)
        rows.append([title, *cells, *[""] * len(extras)])
    title = f"Scores on {split} ({results['splits'][split]['questions']:,} questions)"
    return Table(f"scores-{split}", title, note, ["model", *names, *extras], rows)


def across_table(results: Results) -> Table | None:
    if not (names := list(next(iter(results["across"].values())))):
        return None
    rows = [[m, *map(_plain, own.values())] for m, own in results["across"].items()]
    note = "The benchmark's own figures over its splits."
    return Table("across", f"{results['benchmark']}, across splits", note, ["model", *names], rows)


def _rules_table(results: Results, split: str) -> Table:
    names = _names(results, split)
    rows = [
        [model, rule, *(_cell(results, rule, split, model, name) for name in names)]
        for model in results["models"]
        for rule in RULES
    ]
    note = (
        "normalised: VQA's normalisation of case, punctuation, articles and numbers, always on "
        f"both sides. extracted: {RULE} The findings use extracted answers."
    )
    header = ["model", "rule", *names]
    return Table(f"rules-{split}", f"Under looser rules, on {split}", note, header, rows, 2)


def _changes_table(results: Results, split: str) -> Table | None:
    rows = []
    for model, own in results["changes"][split].items():
        listed = [[written[:60], short[:40], count] for written, short, count in own["commonest"]]
        listed += [["(all that changed)", "", own["changed"]]] * bool(own["changed"])
        listed += [[text[:60], "(none found)", count] for text, count in own["commonest_unknown"]]
        rows += [[model, written, short, f"{count:,}"] for written, short, count in listed]
    note = "The commonest answers whose score it changed, and those in which it found no answer."
    header = ["model", "written", "taken as", "questions"]
    title = f"What extraction changed on {split}"
    return Table(f"changes-{split}", title, note, header, rows, 3) if rows else None


def _diagnosis_table(results: Results, split: str) -> Table:
    def cell(own: Mapping[str, Measured], key: str) -> str:
        return with_bounds(own[key]) if key in own else ""

    measures = results["diagnosis"][split]
    rows = [
        [title, *(cell(own, key) for own in measures.values())] for key, title in _MEASURES.items()
    ]
    note = (
        f"In percent. {_INTERVALS} An answer is common if its question type has it over 1.2 times "
        "as often as its average answer of that kind, and each type weighs the same on both sides. "
        "Rare answers may also be harder to see."
    )
    rows = [row for row in rows if any(row[1:])]
    return Table(f"diagnosis-{split}", f"Prior and image, on {split}", note, ["", *measures], rows)


def _comparison_table(results: Results, split: str) -> Table | None:
    verdicts = ("no clear difference", "better", "worse")
    rows = [
        [
            own["model"],
            own["against"],
            rule,
            verdicts[sign(gain)],
            with_bounds(gain, "+.1f") if own["questions"] else "",
            p_value(gain["p"]),
        ]
        for own in results["comparisons"][split]
        for rule, gain in ((rule, own[rule]) for rule in ("official", "extracted"))
    ]
    note = (
        f"Paired, on the questions that both answered. {_INTERVALS} p is corrected for the number "
        "of pairs (Holm). It speaks of these very models, and not of training them again."
    )
    header = ["model", "against", "rule", "verdict", "gain", "p"]
    return (
        Table(f"comparison-{split}", f"Compared on {split}", note, header, rows, 4)
        if rows
        else None
    )


def _group_tables(results: Results, split: str) -> Iterator[Table]:
    for column, groups in results["groups"][split].items():
        sides = ("common", "rare") * (column == "question_type")
        rows = []
        for group in groups:
            rows.append(row := [group["value"], f"{group['questions']:,}"])
            for own in group["scores"].values():
                row.append(with_bounds(own | {"value": own["extracted"]}))
                row += [f"{own[side]:.0f}" if side in own else "" for side in sides]
        names = (name for model in results["models"] for name in (model, *sides))
        note = f"Extracted answers, the largest groups first (at most 100). {_INTERVALS}"
        note += " After each model: how often it is right on common and on rare answers." * bool(
            sides
        )
        title = f"Scores on {split} by {column}"
        yield Table(f"by-{column}-{split}", title, note, [column, "questions", *names], rows)


def parts(results: Results) -> dict[str, list[Table]]:
    """Returns the tables under their headings."""
    judged = judged_splits(results)
    found: dict[str, Sequence[Table | None]] = {
        "Scores": [*(scores_table(results, s) for s in results["splits"]), across_table(results)],
        "Seeing or guessing": [
            f(results, s) for s in judged for f in (_diagnosis_table, _comparison_table)
        ],
        "Wording": [f(results, s) for s in judged for f in (_rules_table, _changes_table)],
        "Groups": [table for split in judged for table in _group_tables(results, split)],
    }
    return {heading: [*filter(None, own)] for heading, own in found.items() if any(own)}


def paper_table(results: Results) -> str:
    splits = list(results["splits"])
    most = 5 if len(splits) < 3 else 2
    preferred = {
        s: sorted(_names(results, s), key=lambda n: n not in ("overall", "f1")) for s in splits
    }
    groups = {s: [n for n in _names(results, s) if n in preferred[s][:most]] for s in splits}

    def row(section: str, model: str, part: str = "value") -> list[latex.Cell | None]:
        scores = [score_of(results, section, s, model, n) for s in groups for n in groups[s]]
        values = [getattr(score, part) for score in scores]
        return [None if value is None else latex.Cell(hundredths(value)) for value in values]

    models, ends = results["models"], {"from": "low", "to": "high"}
    blocks = {
        "": [(model, row(SEEN, model)) for model in models],
        "95% interval": [
            (f"{m}, {w}", row(SEEN, m, end)) for m in models for w, end in ends.items()
        ],
        "Without the image": [
            (title.capitalize(), row("controls", key)) for key, title in _controls(results).items()
        ],
    }
    caption = [f"In percent: {results['metric']}.", _SOURCES[results["priors_from"]]]
    if len(models) > 1:
        caption.append("The best model is in bold.")
    return latex.paper_table("Model", groups, blocks, " ".join(caption), "audit")
