"""The start-up hook leaves a version of the harness that it does not support just as it is."""

import subprocess
import sys

import pytest

SCRIPT = """
import lm_eval
lm_eval.__version__ = {version!r}
import lm_eval.models, lm_eval.utils
from lm_eval.api.registry import model_registry
print("hf-causal" in model_registry)
"""


@pytest.mark.parametrize(
    ("version", "supported"),
    [("0.5.0.dev1", False), ("0.4.9.1", False), ("1.4.13", False), ("0.4.14.dev0", True)],
)
def test_the_hook_stands_down_with_one_line(tmp_path, version, supported):
    command = [sys.executable, "-c", SCRIPT.format(version=version)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == str(supported)
    assert [version in line for line in done.stderr.splitlines()] == ([] if supported else [True])
