"""Which sections a board gets, in order."""

from __future__ import annotations

from dataclasses import replace

from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.render.elements import Section
from lm_eval_causal.report.sections.agreement import agreement
from lm_eval_causal.report.sections.answers import answers
from lm_eval_causal.report.sections.levels import levels
from lm_eval_causal.report.sections.overview import overview
from lm_eval_causal.report.sections.pool import pool
from lm_eval_causal.report.sections.positions import positions
from lm_eval_causal.report.sections.training import training

SECTIONS = (overview, training, answers, agreement, positions, levels, pool)


def board_sections(board: Board) -> list[Section]:
    return [replace(section, part=board.title) for build in SECTIONS if (section := build(board))]
