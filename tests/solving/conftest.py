from tests.bridges.deployed import world  # noqa: F401
