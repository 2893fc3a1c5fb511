from datetime import date
from pathlib import Path

import pytest
from dmas.bundled.data.specialists.reading import dates

from dmas.catalog.rows import read_agents


@pytest.fixture(scope="session")
def data():
    return Path(__file__).parents[2] / "data"


@pytest.fixture(scope="session")
def handlers(data):
    return {agent.name: agent.handler for agent in read_agents(data / "agents.csv") if agent.handler}


@pytest.fixture(autouse=True)
def tuesday_10_march_2026(monkeypatch):
    monkeypatch.setattr(dates, "today", lambda: date(2026, 3, 10))
