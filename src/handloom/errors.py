"""Failures that are the user's to mend. Anything else that is raised is a bug."""

from importlib.util import find_spec

COPY_AGAIN = "Copy or download it again."


class HandloomError(Exception):
    """One line that gives the place, the finding and the remedy."""


class BadInput(HandloomError):
    """One input cannot be used. A run records that as a rejection and goes on with the others."""

    def __init__(self, rule: str, finding: str) -> None:
        super().__init__(rule, finding)  # both, so that it survives the trip from a worker
        self.rule = rule
        self.finding = finding

    def __str__(self) -> str:
        return self.finding


def require(extra: str, purpose: str, *packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise HandloomError(f"{purpose} needs {' and '.join(missing)}. Run: pip install 'handloom[{extra}]'")
