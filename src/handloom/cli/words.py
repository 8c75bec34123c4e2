"""Small things that every result needs."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(name: str) -> str:
    """A file's name or a task cannot break the line or steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in name)
