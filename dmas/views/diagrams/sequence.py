"""The sequence diagram of one exchange."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from dmas.protocol import events
from dmas.protocol.errors import InputError
from dmas.protocol.events import STEPS, Event, ExchangeEnded, ExchangeStarted
from dmas.settlement.records import PurchaseRecord
from dmas.views.accounts import fee_now, outcome_now, records_of
from dmas.views.drawing.palette import BAD, CHAIN, INK, MUTED, OUTCOMES, PANEL, PAPER, PROXY, SERVICE, STORE
from dmas.views.drawing.picture import COLUMN, Canvas, Picture, fitted, text_width
from dmas.views.drawing.wording import abridged, in_gwei, money
from dmas.views.runs import NO_EXCHANGE, Run, by_exchange, events_of, only

_ROW, _HEAD, _TOP = 28, 20, 70
_X = {PROXY: 52, CHAIN: 222, SERVICE: 392, STORE: 503}  # a party is known by its colour
_STEP_OF = {"payload": 2, "notice": 4, "envelope request": 5, "envelope": 5, "key request": 6, "key": 6}
_CHALLENGE = len(STEPS) + 1
_BANDS = STEPS | {_CHALLENGE: "challenge the answer"}
_ALONE = {3: "opens and checks the payload", 7: "opens the key, then the envelope"}
_SIGNED = {1: "signs the request", 4: "signs the commitment", 5: "signs a voucher"}  # in place of transactions


@dataclass(frozen=True, kw_only=True, slots=True)
class Forged(Event):
    """`actor` cheated at `step`. `refusal` names the error that it ran into, if it ran into one."""

    step: int
    what: str
    refusal: str


@dataclass(frozen=True)
class _Arrow:
    step: int
    source: str
    target: str
    label: str
    detail: str = ""
    honest: bool = True


def sequence(run: Run) -> Picture:
    """Who sent what to whom in one exchange; of several, the last."""
    if not (found := by_exchange(events_of(run))):
        raise InputError(NO_EXCHANGE)
    started, heard = found[-1]
    arrows, canvas = Counter(_arrows(started, heard)), Canvas()  # a repeated message is drawn once
    steps = {step: list(group) for step, group in groupby(arrows, lambda arrow: arrow.step)}
    ended, bottom = only(ExchangeEnded, heard), _TOP + _HEAD * len(steps) + _ROW * len(arrows) + 4
    bands, y = Canvas(), _TOP
    for step, group in steps.items():
        canvas.box(4, y, COLUMN - 8, _HEAD + _ROW * len(group), PANEL if step % 2 else PAPER)
        bands.badge(22, y + 12, step)
        bands.text(_X[PROXY] + 9, y + 12, _BANDS[step], bold=True)
        for at, arrow in enumerate(group):
            _draw_arrow(bands, arrow, arrows[arrow], y + _HEAD + _ROW * at)
        y += _HEAD + _ROW * len(group)
    _draw_parties(canvas, started, bottom)
    canvas.place(bands.picture("", 0, 0), 0, 0)
    if ended:
        _draw_outcome(canvas, ended[-1], records_of(run).get(started.exchange), bottom + 6)
    title = f"{started.actor.name} asks {started.service.name}"
    return canvas.picture(title, COLUMN, bottom + (74 if ended else 6))


def _arrows(started: ExchangeStarted, heard: Sequence[Event]) -> list[_Arrow]:
    """The arrows in order. A message that is sent again, or too early, is drawn in the step that is under way."""
    arrows: list[_Arrow] = []
    done, on_chain = 0, only(events.Transaction, heard)
    private = started.settlement != "none"
    notes = _ALONE | ({} if on_chain else _SIGNED) if private else {}

    def add(arrow: _Arrow) -> None:
        arrows.append(replace(arrow, step=max(arrow.step, arrows[-1].step)) if arrows else arrow)

    for event in heard:
        actor, other = (PROXY, SERVICE) if event.actor.did == started.actor.did else (SERVICE, PROXY)
        match event:
            case Forged(step=step, what=what, refusal=refusal):
                add(_Arrow(step, actor, other, f"✕ {what}", refusal and f"refused: {refusal}", honest=False))
            case events.Message(kind="key request") if done < 5:
                add(_Arrow(5, actor, other, "✕ key request before paying", honest=False))
            case events.Message(kind=kind, size=size):
                label = f"sealed {kind}" if private and not kind.startswith("envelope") else kind
                label += " with the envelope" if kind == "notice" and _envelope_was_in_notice(size, heard) else ""
                add(_Arrow(_STEP_OF[kind], actor, other, label, f"{size:,} bytes"))
            case events.Queued():
                add(_Arrow(2, PROXY, PROXY, "waits for room: the seller is busy"))
            case events.Stored(size=size):
                add(_Arrow(4, SERVICE, STORE, "envelope", f"{size:,} B"))
            case events.Transaction(action=action, value=value, block=block, succeeded=succeeded):
                detail = (f"{money(value)}, " if value else "") + (f"block {block}" if succeeded else "reverted")
                step = 4 if actor == SERVICE else min(done + 1, 5)
                step = _CHALLENGE if action.endswith(".challenge") else step  # a defence follows it there
                add(_Arrow(step, actor, CHAIN, action.split(".")[-1], detail, succeeded))
            case events.StepDone(number=number) if number > done:
                if (done := number) in notes:
                    add(_Arrow(done, actor, actor, notes[done]))
    return arrows


def _envelope_was_in_notice(notice_size: int, heard: Sequence[Event]) -> bool:
    """Whether the notice carried the envelope. That is known only if the seller is in this process."""
    answered = any(step.number == 4 for step in only(events.StepDone, heard))
    fetched = any(message.kind == "envelope request" for message in only(events.Message, heard))
    return answered and not fetched and all(stored.size < notice_size for stored in only(events.Stored, heard))


def _draw_parties(canvas: Canvas, started: ExchangeStarted, bottom: float) -> None:
    canvas.text(8, 11, fitted(f"{started.settlement} settlement", COLUMN - 16), fill=MUTED)
    names = {PROXY: started.actor.name, CHAIN: "chain", SERVICE: started.service.name, STORE: "store"}
    roles = {PROXY: "buyer", CHAIN: "public", SERVICE: "seller", STORE: "off-chain"}
    for colour, x in _X.items():
        name = fitted(names[colour], 136 if colour == SERVICE else 90, 13, bold=True)
        width = max(text_width(name, 13, bold=True), text_width(roles[colour], 11)) + 10
        canvas.line(x, 62, x, bottom, colour, stroke_width=2, stroke_opacity=0.45)
        canvas.tinted(x - width / 2, 22, width, 40, colour)
        canvas.text(x, 35, name, 13, anchor="middle", bold=True)
        canvas.text(x, 52, roles[colour], 11, MUTED, "middle")


def _draw_arrow(canvas: Canvas, arrow: _Arrow, times: int, top: float) -> None:
    start, end = _X[arrow.source], _X[arrow.target]
    label = " · ".join(filter(None, [arrow.label, arrow.detail, f"×{times}" if times > 1 else ""]))
    if start == end:
        side, anchor = (1, "start") if arrow.source == PROXY else (-1, "end")
        canvas.box(start - 5, top + 7, 10, 16, arrow.source, 3)
        canvas.text(start + 12 * side, top + _ROW / 2, label, 11, MUTED, anchor)
        return
    direction, on_chain = (1 if end > start else -1), arrow.target == CHAIN
    colour, dashes = (CHAIN if on_chain else arrow.source, None) if arrow.honest else (BAD, "5 3")
    stroke = {"stroke_width": 3 if on_chain else 1.4, "stroke_dasharray": dashes}
    canvas.line(start, top + 22, end - 6 * direction, top + 22, colour, **stroke)
    canvas.arrowhead(end, top + 22, colour, direction, 9 if on_chain else 7)
    anchor = "start" if direction > 0 else "end"
    canvas.text(start + 9 * direction, top + 12, fitted(label, 320, 11), 11, INK if arrow.honest else BAD, anchor)


def _draw_outcome(canvas: Canvas, ended: ExchangeEnded, record: PurchaseRecord | None, y: float) -> None:
    outcome, summary = outcome_now(ended.outcome, ended.summary, record)
    colour, mark = OUTCOMES[outcome]
    canvas.tinted(4, y, COLUMN - 8, 62, colour)
    canvas.text(16, y + 13, f"{mark} {outcome}", bold=True)
    canvas.text(16, y + 31, fitted(abridged(in_gwei(summary) if outcome == "failed" else summary), COLUMN - 32))
    fee = f"fee {fee_now(record)}" if record else f"{money(ended.fee)} had left the buyer when it ended"
    canvas.text(16, y + 49, fitted(fee, COLUMN - 32, 11), 11, MUTED)
