import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from report.synthetic import record, records, store, store_as_harness

from lm_eval_causal.metrics.summary import Layout
from lm_eval_causal.report.page import report_sections, write_report
from lm_eval_causal.report.render.elements import Gallery, Missing, Plot, Section


def plots(folder):
    blocks = [block for section in report_sections([folder]) for block in section.blocks]
    found = [block for block in blocks if isinstance(block, Plot)]
    found += [plot for block in blocks if isinstance(block, Gallery) for _, plot in block.plots]
    return {plot.name: plot for plot in found}


def drawn(plot):
    plot.draw(figure := Figure())
    return figure.axes


def test_what_a_run_lacks_is_a_line_on_how_to_get_it(tmp_path):
    store_as_harness(tmp_path, "a", records(), samples=False)
    sections = report_sections([tmp_path])
    missing = {s.title: " ".join(b for b in s.blocks if isinstance(b, Missing)) for s in sections}
    for title in ("Answers, token by token", "Along the answer", "Pool size"):
        assert "--log_samples" in missing[title]
    assert "no references" in missing["Against reference metrics"]


@pytest.mark.parametrize("samples", [True, False])
def test_levels_show_each_levels_mean(tmp_path, samples):
    scored = [record(n, level=n % 3 + 1) for n in range(12)]
    store_as_harness(tmp_path, "a", scored, samples=samples, layout=Layout(levels=(1, 2, 3)))
    found = plots(tmp_path)
    expected = [[level, np.mean([row.qaci for row in scored if row.level == level])] for level in (1, 2, 3)]
    np.testing.assert_allclose(drawn(found["Means by level"])[1].lines[0].get_xydata(), expected)
    assert ("CCI by level a" in found) is samples


@pytest.mark.parametrize("epochs", [True, False])
def test_training_is_drawn_in_order_of_steps(tmp_path, epochs):
    runs = {step: records(seed=step) for step in (1000, 0, 2)}
    for step, scored in runs.items():
        training = {"run": "tuned", "step": step} | ({"epoch": step / 500} if epochs else {})
        store(tmp_path / str(step), "a", scored, training=training)
    found = plots(tmp_path)
    axes = drawn(found["Training trajectories"])[0]
    expected = [
        [step / (500 if epochs else 1), np.mean([row.qaci_pool_share for row in runs[step]])] for step in sorted(runs)
    ]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), expected)
    assert (axes.get_xlabel(), axes.get_xscale()) == (("Epoch", "linear") if epochs else ("Step", "symlog"))
    boxes = drawn(found["Training distributions tuned"])[0].patches
    quartiles = [np.percentile([row.qaci_pool_share for row in runs[step]], [25, 75]) for step in sorted(runs)]
    np.testing.assert_allclose([box.get_path().get_extents().intervaly for box in boxes], quartiles)
    assert len(drawn(found["Training CCI by relative position tuned"])[0].lines) == 3


@pytest.mark.parametrize(("count", "length", "pool"), [(1, 5, 1), (3, 0, 2), (3, 1, 2)])
def test_a_run_with_almost_nothing_still_gives_a_page(tmp_path, caplog, count, length, pool):
    scored = records(count, length=length, pool=pool, references=True, level=1, ratings={"good": 1.0})
    store(tmp_path / "run", "a", scored, training={"run": "tuned", "step": 0})
    write_report(report_sections([tmp_path]), tmp_path / "report.html")
    assert "Leaderboard" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not caplog.records


def test_figures_keep_names_as_text_and_leave_matplotlib_as_it_was(tmp_path):
    names = ["_$\\frac$ <b>", "模型"]
    for index, name in enumerate(names):
        store(tmp_path / str(index), "judge", records(seed=index, system=name), given=True)
    sections = [Section("", [plots(tmp_path)["CCI by pool size"]] * 2, part="../up")]
    with matplotlib.rc_context({"text.usetex": True}):  # a user's own setting, which must not reach our figures
        before, had_pyplot = matplotlib.rcParams.copy(), "matplotlib.pyplot" in sys.modules
        files = write_report(sections, tmp_path / "report.html", tmp_path / "figures")
        assert dict.items(matplotlib.rcParams) == dict.items(before)
        assert ("matplotlib.pyplot" in sys.modules) is had_pyplot
    assert files == [tmp_path / "figures" / f"up-cci-by-pool-size{end}.svg" for end in ("", "-2")]
    assert set(names) <= {text.strip() for text in ElementTree.parse(files[0]).getroot().itertext()}
    assert files[0].read_bytes() == files[1].read_bytes()
