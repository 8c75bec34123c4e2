"""The task of a row of human hands, which joins a caption for each."""

import re


def hands_task(left: str | None, right: str | None) -> str:
    """As VITRA prompts it."""
    return f"Left hand: {left or 'None.'} Right hand: {right or 'None.'}"


def captions_of(task: str) -> tuple[str | None, str | None] | None:
    """Undoes `hands_task`. None for any other text."""
    if not (found := re.fullmatch(r"Left hand: (.*?) Right hand: (.*)", task, re.DOTALL)):
        return None
    left, right = (None if each == "None." else each for each in found.groups())
    return left, right
