"""The options that name a strategy, a selector and a language model. `dmas.catalog.choices` reads the names."""

from typing import Annotated

import typer

StrategyOption = Annotated[str, typer.Option(help="dfs, bfs, parallel_bfs or module:attribute.")]
SelectorOption = Annotated[
    str | None,
    typer.Option(help="bm25, embedding, reputation, llm or module:attribute. Default: bm25, or llm with --model."),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A language model at OPENAI_BASE_URL or OpenAI. It routes, and answers for agents with no handler.",
    ),
]
