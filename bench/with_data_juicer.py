"""Run by Data-Juicer's own Python. Prints the processor time of its motion score and scene split, without start-up."""

import sys
import time

from data_juicer.ops.filter.video_motion_score_filter import VideoMotionScoreFilter
from data_juicer.ops.mapper.video_split_by_scene_mapper import VideoSplitBySceneMapper
from data_juicer.utils.constant import Fields

video, scratch = sys.argv[1:]
motion, scenes = VideoMotionScoreFilter(), VideoSplitBySceneMapper(save_dir=scratch)
start_s = time.process_time()
motion.compute_stats_single({"videos": [video], Fields.stats: {}})
scenes.process_single({"videos": [video], "text": "<__dj__video>"})
print(f"\n{time.process_time() - start_s}")
