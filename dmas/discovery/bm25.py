"""FirstSelect by shared words."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache

import snowballstemmer

from dmas.discovery.selection import Ranking, Scorer
from dmas.protocol.capability import Listing

_TOKEN = re.compile(r"[^\W\d_]{1,40}|\d+|[-+*/^=%]")
_QUERY_CHARACTERS = 4_000  # the start of a long request says what it is about


class Bm25(Ranking):
    """Ranks agents by BM25 over their names, descriptions and examples. An agent with no word in common is left out."""

    def index(self, listings: Sequence[Listing]) -> Scorer:
        import bm25s  # brings numpy, which a plain `ask` does not need

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
        model = bm25s.BM25()
        documents = [_tokens(" ".join((entry.name, entry.description, *entry.examples))) for entry in listings]
        model.index([document or [" "] for document in documents], show_progress=False)
        return lambda text: model.get_scores_from_ids(model.get_tokens_ids(_tokens(text[:_QUERY_CHARACTERS]))).tolist()


def _tokens(text: str) -> list[str]:
    return [_stem(token) for token in _TOKEN.findall(text.lower())]


@lru_cache(maxsize=65_536)
def _stem(token: str) -> str:
    """One number says as much about a request's subject as another."""
    return "0" if token.isdigit() else snowballstemmer.stemmer("english").stemWord(token)
