"""Expressions are compared by value, in bounded time, and never run as code."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lm_eval_causal.grading import equivalence
from lm_eval_causal.grading.equivalence import same_value
from lm_eval_causal.grading.quantities import canonical


@pytest.mark.parametrize(
    ("target", "stated", "expected"),
    [
        ("\\frac{\\sqrt{2}}{2}", "1/sqrt(2)", True),
        ("y=2x+1", "2x-y+1=0", True),
        ("2\\pi", "2π", True),
        ("x^2+2x+1", "(x+1)^2", True),
        ("\\frac{1}{3}", "0.3333333", True),
        ("\\frac52", "2 1/2", True),
        ("2\\sqrt{3}", "3\\sqrt{2}", False),
        ("(1,2)", "(2,1)", False),
        ("5", "\\frac{5}{", None),
    ],
)
def test_expressions_are_compared_by_value(target, stated, expected):
    assert same_value(canonical(target), canonical(stated)) is expected


def test_plain_numbers_do_not_need_math_verify(monkeypatch):
    monkeypatch.setattr(equivalence, "_verify", None)
    pairs = [("1/2", "0.5"), ("1000000", "1000001"), ("1/3", "0.33"), ("x+1", "x+1")]
    assert [same_value(*pair) for pair in pairs] == [True, False, False, True]


def test_a_huge_expression_is_given_up_in_any_thread_and_the_next_one_is_compared():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(same_value, "7", "9^{9^{9^{9}}}").result() is None
        assert pool.submit(same_value, "2", "\\sqrt{4}").result() is True


def test_text_is_not_run_as_code(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for stated in (code, f"\\text{{{code}}}", f"\\mathrm{{{code}}} + 1"):
        assert not same_value("1", stated)
    guard = "from lm_eval_causal.grading.math_worker import forbid_evaluating_text as forbid; forbid()"
    script = f"{guard}; import sympy; print(sympy.Number('1.5')); sympy.sympify({code!r})"
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert finished.stdout.startswith("1.5")
    assert "Only numbers" in finished.stderr
    assert not (tmp_path / "ran").exists()
