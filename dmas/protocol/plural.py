"""A number with its noun, for messages and labels."""


def count(number: int, noun: str) -> str:
    """Such as "1 block" or "3 blocks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
