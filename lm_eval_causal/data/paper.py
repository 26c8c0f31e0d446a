"""Downloads the Chinese questions of Xiao, Wang and Chao's paper on question-answer causal influence (QACI).
There are five files graded by difficulty and five by length, each pinned by hash.
"""

from pathlib import Path

import pooch

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile
from lm_eval_causal.data.formats.reader import read_file

URL = "https://raw.githubusercontent.com/WinnieShaw/Causal-Dynamic/2d1110b546614a9940bb44f72c5044590f467eb1"
SHA256 = {
    "difficulty_levels": (
        "7ea95b07681ee786192d6e88604250cab11648a6e0f3f82425a3f4c18dbd4e11",
        "b62e59e157e2ab26d840761574efefa4058e0666b57c21daed4573cc34583050",
        "44a04e7332a93f5cb813e7a0fc627369f4df8bac71dafdf4c924c6fd2677058a",
        "38fa615701928d516d608d4c7ab5056ee4497480c8f1d4a9bc41b5db534454f5",
        "9a875ee8408babd3b8e63e138c657af0b9b0383cddec2ba4a9d4d62f13358980",
    ),
    "length_levels": (
        "4f19c562d1bbca301992cd8bdc5ba575352ef5a6f1c26735f1d135ee361112c3",
        "e378b837401f52d2db13936f0abfee4d78b152004c279739de03e5c0e8f9c11a",
        "25c05fff3197ff60c4f4ea30c7a47b6671887a0622c54e2212a3e26d9ea92fb0",
        "15e4de3be6d1246ad037527cb0794fce801f7b44e55773200732e02506ebb290",
        "7743801a84a3537195a6b2a46beff9e0ed0128d11eb2fe8c63a0a002ca3c2bdf",
    ),
}


def download(kind: str) -> Path:
    """Download any missing or damaged file of a question set, and return its cache folder.
    `kind` names the set: "difficulty_levels" or "length_levels".
    """
    folder = pooch.os_cache("lm-eval-causal") / "causal_dynamic" / kind
    for level, sha256 in enumerate(SHA256[kind], 1):
        suffix = "" if (kind, level) == ("difficulty_levels", 1) else ".json"  # as it was published
        pooch.retrieve(f"{URL}/{kind}/level{level}{suffix}", sha256, f"level{level}.json", folder)
    return folder


def read_levels(folder: Path) -> DataFile:
    """Read the five question files, one for each level of difficulty or length.
    A row's level is taken from its file's name, because the rows of one published file state a wrong level.
    """
    rows = []
    for level, sha256 in enumerate(SHA256[folder.name], 1):
        path = folder / f"level{level}.json"
        if not path.is_file() or pooch.file_hash(path) != sha256:
            raise InputError(
                f"{path} is missing or is not the paper's file (SHA-256 {sha256}). Restore it, unset "
                "LM_EVAL_CAUSAL_DATA to download it, or give your own questions with the option data_file."
            )
        for position, row in enumerate(read_file(path).rows, 1):
            topic = position if folder.name == "length_levels" else None
            rows.append({**row, "id": f"level{level}-{position:03d}", "level": level, "topic": topic})
    return DataFile(folder, ["id", "question", "level", "topic"], rows)
