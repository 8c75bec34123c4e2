"""The world-action model's prompt: what kind of data it is, what happens, and how the canvas is laid out."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from handloom.config import AnyCase, Strict
from handloom.loading.mixfile import Listing
from handloom.loading.source import Source

Part = Literal["source", "scene", "lighting", "views"]
_KINDS = {"general": "A video.", "umi": "Hand-held grippers at work."} | dict.fromkeys(
    ("hands", "ego"), "A person's hands, as they see them."
)
_PLACES = {
    "head": "the head's camera across the top",
    "left_wrist": "the left wrist's at the bottom left",
    "right_wrist": "the right wrist's at the bottom right",
}
# A level that nobody wrote falls back on the nearest.
_LEVELS = {"short": ("short", "caption"), "medium": ("caption",), "detailed": ("detailed", "caption")}


def facts_of(listing: Listing) -> dict[str, Any]:
    """All of a source that a prompt tells. A checkpoint keeps it."""
    return {"recipe": listing.recipe, "robot": listing.robot, "views": list(listing.views)}


class Prompts(Strict):
    caption: Annotated[Literal["task", "short", "medium", "detailed"], AnyCase] = "task"
    describes: tuple[Annotated[Part, AnyCase], ...] = ("source", "scene", "lighting", "views")

    def compose(self, facts: Mapping[str, Any], action: str, spans: Sequence[Mapping[str, Any]] = ()) -> str:
        robot, views = facts["robot"], [_PLACES[view] for view in facts["views"]]
        parts = {
            "source": _KINDS.get(facts["recipe"], f"The robot {robot} at work." if robot else "A robot at work."),
            "action": action,
            **{
                name: next((f"{name.capitalize()}: {span[name]}" for span in spans if span.get(name)), "")
                for name in ("scene", "lighting")
            },
            "views": f"The picture shows {', '.join(views)}." if len(views) > 1 else "One view fills the picture.",
        }
        return " ".join(text for name, text in parts.items() if text and name in ("action", *self.describes))

    def at(self, source: Source, row: int) -> tuple[str, int | None]:
        """The prompt, and the row at which it stops being true. A robot's episode stays whole."""
        action, facts = source.index.task(row), facts_of(source.listing)
        if self.caption == "task" or not source.listing.recipe:
            return self.compose(facts, action), None
        found = {own[1]["span_id"]: own for side in range(2) if (own := source.spans.at(row, side))}
        stops, spans = [stop for stop, _ in found.values()], [span for _, span in found.values()]
        texts = [
            f"{span['hand'].capitalize()} hand: " * (span["hand"] != "both") + text
            for span in spans
            if (text := next(filter(None, map(span.get, _LEVELS[self.caption])), ""))
        ]
        stop = min(stops) if texts and source.listing.recipe != "robot" else None
        return self.compose(facts, " ".join(texts) or action, spans), stop
