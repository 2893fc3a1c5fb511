import pytest

from tests.course.worlds import add_hotels


@pytest.fixture
async def hotels(world):
    return await add_hotels(world)
