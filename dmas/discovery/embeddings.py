"""FirstSelect by meaning, with a sentence model that runs on this machine."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import cg

from dmas.discovery.bm25 import terms
from dmas.discovery.selection import Ranking, Scorer
from dmas.protocol.capability import Listing
from dmas.protocol.errors import InputError, describe, needing

Vector = NDArray[np.float32]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_TOKENS = 256  # what MiniLM was trained on
_CHARACTERS = 2_000
_WORDS = 64
_CACHED_VECTORS = 65_536  # 100 MB of MiniLM's
_NEAREST_WEIGHT = 0.25
_NEAREST_ALONE = 0.15  # taken off the nearest text's cosine, where the mean is far away
# The learnt score. docs/agents.md says how these were chosen.
_NEIGHBOURS = 200
_WORDS_WEIGHT = 0.3
_RIDGE = 0.5
_COSINES, _CREDITS = (0, 0.40, 1), (-0.40, 0.20, 0.50)  # added to the vote; steep where a request is far from all
_ENOUGH_EACH = 8  # examples
_ENOUGH_IN_ALL = 150


class Embeddings(Ranking):
    """Ranks agents by how close a request is, in meaning, to their descriptions and examples.

    The score starts as a cosine. With enough examples, it also weighs what tells one agent's from another's. An agent
    at or below `floor` is left out, so a router with none above it declines. `model` is a folder or a name on the
    Hugging Face hub, by default DMAS_EMBEDDING_MODEL or else MiniLM.
    """

    def __init__(self, top: int = 3, floor: float = 0.40, model: str | Path | None = None) -> None:
        super().__init__(top, floor)
        self._encoder = _encoder(str(model or os.environ.get("DMAS_EMBEDDING_MODEL") or DEFAULT_MODEL))

    def index(self, listings: Sequence[Listing]) -> Scorer:
        return _Index(listings, self._encoder.embed).scores


class _Index:
    """The listings' texts as vectors. A text that several listings share is held once, and counts in full for each."""

    def __init__(self, listings: Sequence[Listing], embed: Callable[[str], Vector]) -> None:
        groups = [_texts(listing) for listing in listings]
        rows = {text: row for row, text in enumerate(dict.fromkeys(chain(*groups)))}
        self._embed, self._texts = embed, list(rows)
        self._vectors = np.array([embed(text) for text in rows])
        self._rows = np.array([rows[text] for text in chain(*groups)])  # each listing's in turn, from its start
        self._starts = np.cumsum([0, *map(len, groups)])[:-1]
        self._means = np.array([_unit(np.mean([embed(text) for text in group], axis=0)) for group in groups])
        examples = np.array([len(group) - 1 for group in groups])
        self._evidence = np.minimum(1, examples / _ENOUGH_EACH) * min(1, examples.sum() / _ENOUGH_IN_ALL)

    def scores(self, text: str) -> list[float]:
        """Each listing's score, which moves from the cosine to the learnt score as the examples grow in number."""
        request = self._embed(text)
        cosines = np.einsum("ij,j", self._vectors, request)  # `@` would use threads: see `_cosines`
        nearest = np.maximum.reduceat(cosines[self._rows], self._starts)
        blend = (1 - _NEAREST_WEIGHT) * (self._means @ request) + _NEAREST_WEIGHT * nearest
        # The mean says little about an agent that does many things, such as a router that is itself listed.
        cosine = np.maximum(blend, nearest - _NEAREST_ALONE)
        neighbours = np.argsort(-cosines, kind="stable")[:_NEIGHBOURS]
        learnt = self._votes(text, neighbours) + np.interp(cosine, _COSINES, _CREDITS)
        return (cosine + self._evidence * (learnt - cosine)).tolist()

    def _votes(self, text: str, neighbours: NDArray[np.intp]) -> NDArray[np.float64]:
        """Kernel ridge regression of "this text is that listing's", so about 1 for the right one and 0 for the rest.

        It is fitted to the request's neighbours alone, so its cost does not grow with the registry.
        """
        vectors = np.vstack([self._embed(text), self._vectors[neighbours]])
        words = _word_vectors([text, *(self._texts[row] for row in neighbours)])
        likeness = (1 - _WORDS_WEIGHT) * _cosines(vectors) + _WORDS_WEIGHT * _cosines(words)
        kernel = np.expm1(likeness) / np.expm1(1)  # 0 for unrelated texts, and 1 for the same
        weights = np.zeros(len(self._texts))
        # By conjugate gradients, since `np.linalg.solve` stalls as `@` does: see `_cosines`.
        weights[neighbours], _ = cg(kernel[1:, 1:] + _RIDGE * np.eye(len(neighbours)), kernel[0, 1:], rtol=0, atol=1e-7)
        return np.add.reduceat(weights[self._rows], self._starts)


class _Encoder:
    """Embeds one text at a time: with quantized weights, a vector would depend on the rest of its batch."""

    def __init__(self, model: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with needing("embeddings"):
            import onnxruntime
            from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._tokenizer = Tokenizer.from_file(_file(model, ["tokenizer.json"]))
            self._session = onnxruntime.InferenceSession(_file(model, _WEIGHTS), options, ["CPUExecutionProvider"])
        except Exception as error:  # these libraries have no base class for their errors
            raise InputError(
                f"the embedding model {model!r} cannot be loaded ({describe(error)}). Offline, set "
                f"DMAS_EMBEDDING_MODEL to a folder, which must hold tokenizer.json and one of {', '.join(_WEIGHTS)}"
            ) from error
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_TOKENS)
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self._cached = lru_cache(_CACHED_VECTORS)(self._compute)

    def embed(self, text: str) -> Vector:
        return self._cached(unicodedata.normalize("NFKC", text[:_CHARACTERS]))  # full-width letters are unknown to it

    def _compute(self, text: str) -> Vector:
        tokens = self._tokenizer.encode(text.encode(errors="replace").decode())
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = self._session.run(None, {name: np.array([given[name]], np.int64) for name in self._inputs})[0]
        return _unit(states[0].mean(axis=0))


_encoder = cache(_Encoder)


def _file(model: str, names: Sequence[str]) -> str:
    """The first of these files that a model's folder has. From the hub, the first is downloaded once."""
    import huggingface_hub as hub

    if Path(model).is_dir():
        return str(Path(model, next((name for name in names if Path(model, name).is_file()), names[0])))
    if isinstance(cached := hub.try_to_load_from_cache(model, names[0]), str):
        return cached
    hub.get_hf_file_metadata(hub.hf_hub_url(model, names[0]))  # offline this fails at once, and a download would retry
    return hub.hf_hub_download(model, names[0])


def _texts(listing: Listing) -> list[str]:
    texts = (text for text in (listing.description, *listing.examples) if text)
    return list(dict.fromkeys(texts)) or [listing.name]  # repeating an example buys no weight


def _word_vectors(texts: Sequence[str]) -> Vector:
    """A unit row for each text, with a column for each word that any of them has."""
    found = [_words(text[:_CHARACTERS]) for text in texts]
    columns = {word: column for column, word in enumerate(dict.fromkeys(chain(*found)))}
    vectors = np.zeros((len(texts), len(columns)), np.float32)
    for row, words in zip(vectors, found, strict=True):
        row[[columns[word] for word in words]] = max(1, len(words)) ** -0.5
    return vectors


@lru_cache(8_192)
def _words(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(terms(text)))[:_WORDS]


def _cosines(rows: Vector) -> Vector:
    """`rows @ rows.T`, a row at a time: numpy shares a whole product among threads, which stall on a busy machine."""
    return (rows @ rows[:, :, None])[:, :, 0]


def _unit(vector: Vector) -> Vector:
    return vector / np.linalg.norm(vector)
