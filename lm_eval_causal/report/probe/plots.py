"""The figures of the hidden-state probe."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from lm_eval_causal.report.probe.tables import ARMS, CELLS, LESIONS, PATCHES, best_layer, interfaces
from lm_eval_causal.report.render import figures
from lm_eval_causal.report.render.figures import BLUE, GREY, INK, ORANGE, PALETTE
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store.probe_results import ProbeResults

ByLabel = Mapping[str, ProbeResults]

_GREEN = PALETTE[2]
_CELL_COLOURS = (_GREEN, BLUE, ORANGE, "#7d8794")
_CONTROLS = {
    "probe_acc": ("Probe", BLUE),
    "output_acc": ("Output", ORANGE),
    "probe_blind_acc": ("Blind probe", GREY),
    "recalibrated_acc": ("Recalibrated output", GREY),
    "combined_acc": ("Output and shortcuts", GREY),
    "text_only_acc": ("Text alone", GREY),
    "shuffled_acc": ("Shuffled labels", GREY),
    **{f"{arm}_acc": (title, _GREEN) for arm, title in ARMS.items()},
}
_LAYER_CURVES = {"probe": ("Probe", BLUE), "lens": ("Logit lens", ORANGE), "blind": ("Blind probe", _GREEN)}
_CHANCE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": (0, (4, 3)), "zorder": 1}


def _rows(axes: Axes, names: Sequence[str], found: Sequence[Estimate | None], colours: Sequence[str]) -> None:
    figures.dots(axes, range(len(names)), [one or Estimate(None) for one in found], colours)
    figures.name_rows(axes, names)


def _shares(axes: Axes, title: str, *, chance: bool = True) -> None:
    axes.set(xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel=title)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if chance:
        axes.axvline(0.5, **_CHANCE)


def by_size(by_label: ByLabel, sizes: Sequence[int], figure: Figure) -> None:
    """Plot against model size the hidden-state probe's accuracy, that of the model's answers, and the difference."""
    styles = [figures.line_style(index) | {"marker": "o", "linestyle": ""} for index in range(len(by_label))]
    titles = {"probe_acc": "Probe", "output_acc": "Output", "gap": "Gap"}
    for axes, (key, title) in zip(figure.subplots(1, 3, sharex=True), titles.items(), strict=True):
        for results, size, style in zip(by_label.values(), sizes, styles, strict=True):
            found = results.estimates[key]
            if found.lo is not None:
                axes.plot([size, size], [found.lo, found.hi], color=style["color"], alpha=0.55)
            axes.plot([size], [found.value], **style)
        if key == "gap" or not results.has_options:
            axes.axhline(0 if key == "gap" else 0.5, **_CHANCE)
        axes.set(xscale="log", xlabel="Parameters", title=title, ylim=None if key == "gap" else (0, 1.02))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))  # no half percents, which would be rounded
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlim(min(sizes) / 1.6, max(sizes) * 1.6)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(sizes) < 30 * min(sizes) else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda n, _: f"{n / 1e9:g}B" if n >= 1e9 else f"{n / 1e6:g}M"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    figures.legend(figure, list(by_label), styles)


def cells(by_label: ByLabel, figure: Figure) -> None:
    """Draw a stacked bar per run: the shares of items that the probe, the model's answer, both or neither got right."""
    axes = figure.subplots()
    for row, results in enumerate(by_label.values()):
        start = 0.0
        for key, colour in zip(CELLS, _CELL_COLOURS, strict=True):
            share = results.estimates[key].value or 0
            axes.barh(row, share, 0.72, left=start, color=colour, edgecolor="white")
            if share >= 0.04:
                axes.text(start + share / 2, row, f"{share:.0%}", color="white", ha="center", va="center")
            start += share
    figures.name_rows(axes, list(by_label))
    axes.set(xlim=(0, 1), xticks=[])
    axes.spines["bottom"].set_visible(False)
    figures.legend(figure, list(CELLS.values()), [{"color": colour, "linewidth": 7} for colour in _CELL_COLOURS])


def controls(by_label: ByLabel, figure: Figure) -> None:
    """Draw the hidden-state probe's accuracy beside that of each baseline, such as a probe fit on shuffled labels."""
    shown = {
        key: row for key, row in _CONTROLS.items() if any(key in results.estimates for results in by_label.values())
    }
    names, colours = zip(*shown.values(), strict=True)
    for axes, (label, results) in zip(
        figures.panels(figure, len(by_label), sharey=True), by_label.items(), strict=True
    ):
        found = results.blind_estimates or results.estimates  # so that all accuracies are on the same items
        _rows(axes, names, [found.get(key) for key in shown], colours)
        _shares(axes, "Accuracy", chance=not results.has_options)
        axes.set_title(figures.label(label, 32))


def layers(results: ProbeResults, figure: Figure) -> None:
    """Plot the probe's accuracy at each layer, beside the logit lens or a probe that does not see the question."""
    axes = figure.subplots()
    rows = results.layers
    curves = {key: curve for key, curve in _LAYER_CURVES.items() if key in rows[0]}
    for key, (_, colour) in curves.items():
        figures.band(axes, [row["layer"] for row in rows], [row[key] for row in rows], color=colour)
    chosen: dict[str, Any] = {"color": BLUE, "marker": "o", "linestyle": "", "markersize": 6}
    ring: dict[str, Any] = {"color": INK, "marker": "o", "linestyle": "", "markersize": 11, "fillstyle": "none"}
    for marked, style in (([row for row in rows if row["chosen_by"]], chosen), ([best_layer(results)], ring)):
        axes.plot([row["layer"] for row in marked], [row["probe"].value for row in marked], clip_on=False, **style)
    text: dict[str, Any] = {"color": GREY, "linestyle": ":"}
    found = results.blind_estimates or results.estimates  # on the same items as the per-layer curves
    axes.axhline(found["text_only_acc"].value or 0, **text)
    if results.has_options:
        curves["output"] = "Output", ORANGE
        axes.axhline(found["output_acc"].value or 0, color=ORANGE)
    else:
        axes.axhline(0.5, **_CHANCE)
        axes.set_ylim(min(0.3, axes.get_ylim()[0]), 1.02)
    axes.set(xlabel="Layer", ylabel="Accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    names = [*(name for name, _ in curves.values()), "Text alone", "Chosen in a fold", "Hindsight's best"]
    figures.legend(figure, names, [*({"color": colour} for _, colour in curves.values()), text, chosen, ring])


def interventions(results: ProbeResults, figure: Figure) -> None:
    """Draw the effect of each lesion (removing a subspace of the hidden state), and of each activation patch."""
    lesion, patch = figure.subplots(1, 2)
    removed = [name for name in LESIONS if name != "intact" and name in results.lesion["conditions"]]
    changes = [results.lesion["conditions"][name]["kl_change"] for name in removed]
    _rows(lesion, [LESIONS[name] for name in removed], changes, [BLUE] + [GREY] * (len(removed) - 1))
    lesion.axvline(0, **_CHANCE)
    lesion.set(title="Lesion", xlabel="Change in counterfactual KL", xlim=(-1.03, max(0.1, lesion.get_xlim()[1])))
    lesion.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    corrected = [results.patching["corrected"].get(name) for name in PATCHES]
    _rows(patch, list(PATCHES.values()), corrected, [BLUE, BLUE, GREY, GREY])
    _shares(patch, f"Corrected, of {results.patching['items']} wrong answers", chance=False)
    patch.set_title("Patching")


def ladder(results: ProbeResults, figure: Figure) -> None:
    """Draw the accuracy and entropy of the model's own answers under each question format."""
    accuracy, entropy = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
    asked = interfaces(results)
    for axes, key, colour in ((accuracy, "accuracy", ORANGE), (entropy, "entropy_bits", GREY)):
        _rows(axes, list(asked), [found[key] for found in asked.values()], [colour] * len(asked))
    _shares(accuracy, "Accuracy of the output")
    accuracy.axvline(results.estimates["probe_acc"].value or 0, color=BLUE, linewidth=1.2)
    entropy.set(xlabel="Entropy of the answer token (bits)", xlim=(0, entropy.get_xlim()[1] * 1.05))
    figures.legend(figure, ["The probe, on the Yes/No prompts"], [{"color": BLUE}])
