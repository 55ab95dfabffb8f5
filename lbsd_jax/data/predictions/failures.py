"""Replies that answer nothing: blanks, and what scripts write when a call fails."""

import functools
import re

from lbsd_jax.columns import Columns
from lbsd_jax.scoring.wording import fold_answer

_BLANK = re.compile(r"[\s\x00\u200b-\u200d\u2060\ufeff]*")
_FAILED = re.compile(
    r"""
    (None|nan|NaN|null|NULL|\#N/A|\[\]|\{\}|(<\|?/?\w+\|?>\s*)+)$  # A missing value or end tokens.
    | Failed\ to\ obtain\ answer\ via\ API  # VLMEvalKit's.
    | \W*(?i:(api|http|server)?[ _]?error|exception)(\W*$|\s*[:\]]|["']\s*:|\ code\b)
    | [\w.]*[a-zI](Error|Exception)([:(]|$)  # As Python prints one.
    | Traceback\ \(most\ recent\ call | \[Errno\ \d
    | (?i:connection\ error|request\ timed\ out|(rate\ limit|quota)\ (exceeded|reached))
    """,
    re.VERBOSE,
)


def is_blank(reply: str) -> bool:
    return bool(_BLANK.fullmatch(reply))


class Failures:
    """Tells failed calls. Where `None` or `error` is some question's true answer, it is a reply."""

    def __init__(self, *splits: Columns) -> None:
        keys = ("answer", "answers", "options")
        self._true_answers = [split[key] for split in splits for key in keys if key in split]

    @functools.cached_property
    def _known(self) -> set[str]:
        distinct = {text for answers in self._true_answers for text in answers.ravel().tolist()}
        known = {fold_answer(text) for text in distinct if text}
        return known | {"none"} if "0" in known else known  # VQA's rules read it as a count.

    def __call__(self, reply: str) -> bool:
        if is_blank(reply):
            return True
        return bool(_FAILED.match(reply.strip())) and fold_answer(reply) not in self._known
