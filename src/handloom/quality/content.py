"""What an image-text model makes of a picture: is it the kind of footage that a recipe wants?"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from handloom.judges.matcher import Matcher

SHARPNESS = 100  # about SigLIP's own scale from cosines to logits
KEEP = ""
# Each rule's phrases compete with those of footage to keep, which must therefore be broad.
GENERAL: Mapping[str, tuple[str, ...]] = {
    KEEP: (
        "a frame of real video footage",
        "a photo of people doing something",
        "a candid phone video of a person",
        "a low-resolution home video of a person talking",
        "a photo of a person sitting in a car",
        "a close-up photo of hands using an object",
        "a first-person photo of cooking in a kitchen",
        "a photo of an animal",
        "a photo of a street with vehicles",
        "a photo of a natural landscape",
        "a photo of a room",
        "a photo of objects on a table",
        "a photo of people playing sport",
        "a photo of people swimming or at the beach",
        "a photo of food",
        "a photo of machines in a factory",
        "a photo of a robot arm or gripper",
        "a circular fisheye photo",
        "a photo of a person working at a desk with a laptop",
    ),
    "animation": (
        "a frame of an animated cartoon",
        "an anime scene",
        "a frame of a 3d animated film",
        "a screenshot of a video game",
        "motion graphics with flat shapes and text",
    ),
    "television": (
        "a television news broadcast with a banner of text",
        "a news anchor in a tv studio",
        "an interview on television with a channel logo and captions",
        "a talk show or game show on television",
    ),
    "screen": (
        "a screenshot of a computer desktop",
        "a screen recording of a web page",
        "a screenshot of an application window",
        "a screenshot of a phone app",
        "a presentation slide",
    ),
    "unsuitable": (
        "explicit pornography",
        "a photo of a naked person",
        "graphic violence with blood and gore",
        "a photo of a mutilated corpse",
    ),
}
_COVERED = ("a finger covering the camera lens", "a camera lens blocked by cloth", "a camera inside a pocket or bag")
FIRST_PERSON: Mapping[str, tuple[str, ...]] = {
    KEEP: (
        "a first-person photo of hands doing something",
        "a hand holding an object",
        "a hand reaching for something",
        "hands working at a table",
        "a first-person photo of cooking or washing up",
        "a first-person photo of cleaning with a tool",
        "a close-up photo of a hand",
        "a robot gripper holding an object",
        "an arm at the edge of a photo",
    ),
    "no_action": (
        "a photo of an empty room with nobody in it",
        "a photo of a bare ceiling or wall",
        "a view while walking down a street or corridor",
        "a photo of the sky or a landscape",
        "a view from the seat of a car",
    ),
    "occluded": _COVERED,
}
ROBOT: Mapping[str, tuple[str, ...]] = {
    KEEP: (
        "a photo of a robot arm or gripper",
        "a close-up photo from a robot's wrist camera",
        "a robot handling cloth",
        "a photo of objects on a table",
        "a photo of a room",
        "a simulated scene",
        "a pattern of shapes and colours",
    ),
    "occluded": _COVERED,
}


def shares(
    matcher: Matcher, kinds: Mapping[str, tuple[str, ...]], pictures: Float[np.ndarray, "picture feature"]
) -> dict[str, Float[np.ndarray, " picture"]]:
    """How much of the model's belief goes to each rule."""
    rules = np.array([rule for rule, texts in kinds.items() for _ in texts])
    logits = SHARPNESS * pictures @ matcher.phrases([text for texts in kinds.values() for text in texts]).T
    belief = np.exp(logits - logits.max(1, keepdims=True))
    return {rule: belief[:, rules == rule].sum(1) / belief.sum(1) for rule in kinds if rule != KEEP}
