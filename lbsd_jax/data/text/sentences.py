"""Words and sentences of a SQuAD context."""

import bisect
import functools
import re
from typing import NamedTuple

_WORD = re.compile(r"[^ \t\r\n\u202f]+")
_BREAK = re.compile(r"""(\w*)[.!?]["'\u201d\u2019)\]]*(?=\s+["'\u201c\u2018(\[]?(\w))""")
_ABBREVIATIONS = frozenset(
    "Mr Mrs Ms Dr Prof St Mt Ft Jr Sr Gen Gov Sen Rep Rev Lt Col Capt Sgt No Vol Inc Co Corp Bros "
    "vs v c ca approx pp p Jan Feb Aug Sept Oct Nov Dec".split()
)


class Words(NamedTuple):
    spans: list[tuple[int, int]]  # Each word's characters.
    sentences: list[int]  # Each word's sentence, from 0.

    def at(self, character: int) -> int:
        """Returns the word at a character; white space belongs to the word before it."""
        return max(bisect.bisect_right(self.spans, character, key=lambda span: span[0]) - 1, 0)


def sentence_ends(context: str) -> list[int]:
    """Returns each sentence's last character: a closing mark before a capital or a digit."""
    ends = []
    for match in _BREAK.finditer(context):
        word, following = match.groups()
        is_initial = len(word) == 1 and word.isupper()
        abbreviated = (is_initial or word in _ABBREVIATIONS) and match[0].endswith(".")
        if (following.isupper() or following.isdigit()) and not abbreviated:
            ends.append(match.end() - 1)
    return ends


@functools.lru_cache(maxsize=64)  # A paragraph's questions come together.
def words_of(context: str) -> Words:
    spans, ends = [match.span() for match in _WORD.finditer(context)], sentence_ends(context)
    return Words(spans, [bisect.bisect_left(ends, start) for start, _ in spans])


def answer_sentences(context: str, start: int, text: str) -> tuple[int, int]:
    """Returns the sentences, from 0, in which an answer starts and ends."""
    words = words_of(context)
    return words.sentences[words.at(start)], words.sentences[words.at(start + len(text) - 1)]
