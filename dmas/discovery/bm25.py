"""FirstSelect by shared words."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import snowballstemmer

from dmas.discovery.selection import Ranking, Scorer
from dmas.protocol.capability import Listing

_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark).startswith("M"))
_HAN = r"\u3005\u3400-\u9fff\U00020000-\U000323af"
_HANGUL = r"\uac00-\ud7a3"
_UNSPACED = rf"{_HAN}{_HANGUL}\u3041-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # kana, Thai, Lao, Burmese, Khmer
_LETTER = re.compile(rf"[^\W\d_][{_MARKS}]*")
_TOKEN = re.compile(
    rf"(?P<run>(?:(?=[{_UNSPACED}]){_LETTER.pattern})+)|(?:(?![{_UNSPACED}]){_LETTER.pattern}){{1,40}}|\d+|[-+*/^=%]"
)
_SHORT_WORD = re.compile(rf"[{_HAN}]|^[{_HANGUL}]")  # a Korean word's particles come after it
# What writers leave out: accents, though not the one that makes й a letter, and the vowels of Hebrew and Arabic.
_OPTIONAL = re.compile(r"(?<!и)\u0306|[\u0300-\u0305\u0307-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f]")
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_STEMMERS = {"ARABIC": "arabic", "CYRILLIC": "russian", "DEVANAGARI": "hindi", "GREEK": "greek", "TAMIL": "tamil"}
_QUERY_CHARACTERS = 4_000  # the start of a long request says what it is about


class Bm25(Ranking):
    """Ranks agents by BM25 over their names, descriptions and examples. An agent with no word in common is left out."""

    def index(self, listings: Sequence[Listing]) -> Scorer:
        import bm25s  # brings numpy, which a plain `ask` does not need

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
        model = bm25s.BM25()
        documents = [terms(" ".join((entry.name, entry.description, *entry.examples))) for entry in listings]
        model.index([document or [" "] for document in documents], show_progress=False)
        return lambda text: model.get_scores_from_ids(model.get_tokens_ids(terms(text[:_QUERY_CHARACTERS]))).tolist()


def terms(text: str) -> list[str]:
    """Stems of words. Where spaces do not part the words, each pair of neighbouring letters stands for one."""
    tokens = []
    for match in _TOKEN.finditer(folded(text)):
        if run := match["run"]:
            pairs = [first + second for first, second in pairwise(_LETTER.findall(run))]
            tokens += [*pairs, *_SHORT_WORD.findall(run)] or [run]
        else:
            tokens.append(_stem(match[0]))
    return tokens


def telling_words(text: str) -> str:
    """The text without numbers and the commonest English words, which say nothing of its subject."""
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    words = (match[0] for match in _TOKEN.finditer(folded(text[:_QUERY_CHARACTERS])))
    return " ".join(word for word in words if word not in STOPWORDS_EN_PLUS and not word.isdigit())


def folded(text: str) -> str:
    """One spelling for texts that differ in case, width or accents."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", letters)).translate(_PLAIN)


@lru_cache(maxsize=65_536)
def _stem(token: str) -> str:
    """A word's stem. All numbers have the stem 0, since a number's value says nothing of a request's subject."""
    if token.isdigit():
        return "0"
    script = unicodedata.name(token[0], "").partition(" ")[0]
    return snowballstemmer.stemmer(_STEMMERS.get(script, "english")).stemWord(token)
