"""Which of a column's texts are categories in use, and so may leave their site.

Any other text could be a name, an address or a remark about one patient. The fewer patients have a
text, the more it must look like a category's label.
"""

import re
from typing import NamedTuple

import numpy as np

from ..formulas.evaluation import Array
from .cells import Cells, Mask, flag_of
from .purposes import is_named_as_personal

FEWEST_IN_LEVEL = 3  # patients, for any level
MANY_IN_LEVEL = 10  # patients; a text that so many have is about none of them
_LEAST_SHARE = 0.05  # of the patients, for a word or a phrase that fewer have
_MANY_TEXTS = 10
_USUAL_SHARE = 0.75  # of the rows, in which a column of remarks has nothing to say
_NEARLY_EMPTY = 0.9  # of the rows; half will do if the name promises remarks
_CODE = re.compile(r"\S{1,3}|[-+]?[0-9]{1,5}([.,][0-9]+)?|[A-Za-z][0-9]{1,2}(\.[0-9]{1,2})?")
_LONGEST_WORD, _LONGEST_PHRASE = 20, 32  # characters
_MOST_WORDS = 4
_ADDRESS = re.compile(r"\w@[\w-]+\.\w|https?://|www\.")
_PERSONAL = re.compile(r"[0-9]([-/. ]?[0-9]){5}|\b(Mrs?|Ms|Miss|Dr|Herr|Frau|Mme|Sra?)\b\.? \w")
# Scripts that put no spaces between words: Thai, kana and Chinese characters.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
_WORD_OF_UNSPACED = 3  # characters


class Levels(NamedTuple):
    """A column's levels. Each mask has an entry for each."""

    labels: list[str]
    counts: list[int]  # of rows
    in_use: Mask  # as an input's level
    is_class: Mask  # may be named as a class of the outcome, however rare
    are_texts: bool  # there are many, and most rows have one that hardly recurs
    are_remarks: bool  # most rows say the same, or nothing, and the others have texts of their own


def _words(label: str) -> list[str]:
    spaced = _UNSPACED.sub(" ", label)
    unspaced = len(_UNSPACED.findall(label)) / _WORD_OF_UNSPACED
    return re.findall(r"[^\W_]+", spaced) + [""] * int(np.ceil(unspaced))


def _is_phrase(label: str) -> bool:
    """Whether it is short, and has nothing of a name, a date or a telephone number."""
    words = _words(label)
    capitalised = sum(word.istitle() and len(word) > 1 and word.isalpha() for word in words)
    is_name = capitalised > 1 or bool(re.fullmatch(r"(\w\. ?)+\w{2,}|\w{2,}, ?\w+\.?", label))
    is_short = len(words) <= _MOST_WORDS and len(label) <= _LONGEST_PHRASE
    return is_short and not is_name and not _PERSONAL.search(label) and not _ADDRESS.search(label)


def levels_in(name: str, cells: Cells, patients: Array | None) -> Levels:
    """`patients` has a number for each row's, if they are known."""
    labels, codes = cells.levels
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    holders, everyone = counts, len(codes)
    if patients is not None:  # rows without a patient could all be one's, and count as one's
        numbers = np.unique(patients, return_inverse=True)[1]
        everyone = int(numbers.max()) + 1
        pairs = np.unique((codes * everyone + numbers)[codes >= 0])
        holders = np.bincount(pairs // everyone, minlength=len(labels))

    def mask(answers: list[object]) -> Mask:
        return np.array([bool(answer) for answer in answers], bool)

    is_flag = mask([flag_of(label) is not None for label in labels])
    is_trusted = not is_named_as_personal(name)
    is_code = is_flag | (mask([_CODE.fullmatch(label) for label in labels]) & is_trusted)
    is_phrase = is_code | (mask([_is_phrase(label) for label in labels]) & is_trusted)
    is_word = is_phrase & mask([len(_words(x)) <= 1 and len(x) <= _LONGEST_WORD for x in labels])
    is_common = (holders >= MANY_IN_LEVEL) & ~mask([_ADDRESS.search(label) for label in labels])

    usual = np.bincount(codes + 1).argmax() - 1  # -1 for missing
    is_usual = np.arange(len(labels)) == usual
    is_lopsided = ((codes == usual) | (codes < 0)).mean() >= _USUAL_SHARE
    is_likely = (is_word | is_usual & is_phrase) if is_lopsided else is_phrase
    is_label = is_code | (is_likely & (holders >= _LEAST_SHARE * everyone))
    in_use = is_common | (is_label & (holders >= FEWEST_IN_LEVEL))
    recurring = counts[holders >= FEWEST_IN_LEVEL].sum()
    are_texts = len(labels) > _MANY_TEXTS and recurring < counts.sum() / 2
    are_remarks = (
        is_lopsided and not (in_use & ~is_usual).any() and (~in_use & ~is_word & ~is_code).any()
    )
    if is_trusted:
        are_remarks |= (codes < 0).mean() >= _NEARLY_EMPTY and not is_code.all()
    else:
        are_remarks |= (codes < 0).mean() > 0.5
    is_class = in_use | is_flag | ((is_code | is_likely) & (not are_texts))
    return Levels(labels, counts.tolist(), in_use, is_class, bool(are_texts), bool(are_remarks))
