"""How often the default captions name what a hand handles, and how often rightly."""

import re
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

import handloom

# Model-labelled, from frames of each clip: what the left and the right hand hold or reach for.
# A thing that is merely near the hand, or worked on with a tool, counts as wrong.
HANDLED = {
    "egoloc_move_stapler": ("", "stapler"),
    "epic_cut_tomato": ("knife", "tomato"),
    "fisheye_aria_test_kit": ("packet", "packet"),
    "glove_spray_bottle": ("", "spray bottle, bottle"),
    "hawor_carry_plate": ("plate", "plate, fork, knife"),
    "home_banana_wide_blur": ("packet, banana", "packet, banana"),
    "home_coffee_cupboard": ("door, handle, jar", "door, handle, jar"),
    "home_pouring_water": ("bottle", "bottle, lid"),
    "home_sweeping": ("dustpan", "broom"),
    "home_washing_cup": ("cup", "cup, tap, sponge, soap, bottle"),
    "home_wipe_stove_walk": ("", "paper towel, cloth"),
    "static_cam_hand_gestures": ("", ""),
    "epic_pour_oats_into_bowl": ("pan, pot", "spoon, spatula"),
    "epic_put_down_knife": ("", "knife"),
    "epic_scrape_rubbish_into_bin": ("cutting board", "knife"),
    "epic_stir_courgette": ("pan", "spoon, spatula"),
    "epic_take_courgette": ("courgette", "courgette, knife"),
    "ssv2_poke_toy": ("toy", "toy"),
    "add_remove_lid_0": ("cup", "cup, lid"),
    "basic_pick_and_place_0": ("", "stapler"),
    "insert_remove_2": ("power strip", "cable, plug"),  # a USB hub, which the vocabulary lacks
    "open_close_1": ("box", "box, toy"),
}


def is_right(caption: str, source: str, hand: str) -> bool:
    things = HANDLED[Path(source).stem][hand == "right"].split(", ")
    return any(thing and re.search(rf"the {thing}\b", caption) for thing in things)


def run(data: Path) -> None:
    named = right = spans = 0
    with tempfile.TemporaryDirectory() as scratch:
        for folder in ("labelled", "egodex", "ego"):
            summary = handloom.curate(data / folder, Path(scratch) / folder)
            for span in pq.read_table(summary.out / "meta/handloom/spans.parquet").to_pylist():
                spans += 1
                if span["author"] != "measured motion":
                    named += 1
                    right += is_right(span["caption"], summary.episodes[span["episode_index"]]["source"], span["hand"])
    print(f"  {named} of {spans} captions name a thing: {named / spans:.0%}. {right} are right: {right / named:.0%}")
