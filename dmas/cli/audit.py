"""`dmas audit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import dmas
from dmas.cli import common as cli
from dmas.cli import network
from dmas.clock import closing
from dmas.protocol.errors import ChainError

_STATUS = {"passed": 0, "failed": 1, "undecided": 2}


@cli.command
async def audit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Written by `dmas ask --evidence`.")],
    chain: Annotated[str | None, typer.Option(metavar="URL", help="A node. Default: the deployment's.")] = None,
    deployment: Annotated[Path | None, typer.Option(metavar="FILE", help="The contracts to trust.")] = None,
    confirmations: cli.ConfirmationsOption = None,
    as_json: cli.JsonFlag = False,
) -> int:
    """Check a bundle of evidence against the chain, and say what it proves. It needs no key."""
    evidence = dmas.audit.Evidence.load(file)
    pinned = dmas.Deployment.load(deployment) if deployment else None
    url = network.node_of(chain, pinned, evidence.chain_id)
    try:
        async with closing(await dmas.Chain.connect(url, confirmations=confirmations)) as connection:
            report = await dmas.audit.verify(evidence, connection, pinned)
    except ChainError as error:  # status 1 would say that the bundle is false
        cli.complain(error)
        return _STATUS["undecided"]
    if as_json:
        exchanges = [
            asdict(found) | {"fee": str(found.fee), "reply": found.reply and found.reply.model_dump()}
            for found in report.exchanges
        ]
        cli.say_json({"passed": report.passed, "verdict": report.verdict} | asdict(report) | {"exchanges": exchanges})
    else:
        cli.say(str(report))
    return _STATUS[report.verdict]
