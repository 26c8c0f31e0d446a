"""The tables of one run of the hidden-state probe."""

from collections.abc import Mapping
from typing import Any

from lm_eval_causal.analysis.findings.verdicts import findings_of
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.store.probe_results import ProbeResults
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import count, spans

CELLS = {"both_right": "Both right", "tongue_tie": "Tongue-tie", "parrot": "Parrot", "both_wrong": "Both wrong"}
ARMS = {
    "stated": "One edge, as stated",
    "reversed": "One edge, reversed",
    "reworded": "One edge, passive",
    "nonsense": "Nonsense stories",
}
LESIONS = {
    "intact": "Nothing",
    "commonsense": "Commonsense",
    "nonsense": "Nonsense",
    "leace": "LEACE",
    "random": "Random",
}
PATCHES = {
    "matched_donor": "Matched donor",
    "mean_direction": "Mean direction",
    "random_donor": "Random donor",
    "self": "Self",
}
LADDER = {
    "yes_no": "Yes/No",
    "ab_proposition": "A/B proposition",
    "bridge": "Correct-edge bridge",
    "arrow": "Arrow",
    "ab_edge": "A/B choice of edge",
    "free_form": "Free-form",
}
SURFACE_FORMS = {
    "causes": "X causes Y",
    "arrow": "X -> Y",
    "passive": "Y is directly affected by X",
}


def share_column(key: str, title: str) -> Column:
    """Define a column of proportions with intervals, at 3 decimals: one digit more than the summary's percentages."""
    return Column(key, title, "range", 3)


def arms_table(results: ProbeResults) -> Table:
    """Tabulate accuracy on each held-out set for the probe, the model's own answers and a text-only classifier."""
    found = results.estimates
    keys = {"Test items": ("probe_acc", "output_acc", "text_only_acc")}
    keys |= {title: (f"{arm}_acc", f"{arm}_output_acc", f"{arm}_text_acc") for arm, title in ARMS.items()}
    rows: list[dict[str, Any]] = [
        {"items": title, **dict(zip(("probe", "output", "text"), map(found.get, names), strict=True))}
        for title, names in keys.items()
        if names[0] in found
    ]
    if some := results.blind_estimates:
        accuracies = {"probe": some["probe_acc"], "output": some["output_acc"], "text": some["text_only_acc"]}
        rows.append({"items": "With a blind prompt", **accuracies, "blind": some["probe_blind_acc"]})
    else:
        rows[0]["blind"] = found.get("probe_blind_acc")
    columns = [
        Column("items", "Items"),
        share_column("probe", "Probe"),
        share_column("output", "Output"),
        share_column("blind", "Blind probe"),
        share_column("text", "Text alone"),
    ]
    notes = [", ".join(f"{title.lower()} {found[key].value:.2f}" for key, title in CELLS.items()).capitalize() + "."]
    if results.layers:
        best = best_layer(results)
        chosen = spans(row["layer"] for row in results.layers if row["chosen_by"])
        notes.append(
            f"Layers chosen on the training items: {chosen} of {len(results.layers)}. "
            f"Best in hindsight: {best['probe'].value:.2f}, at layer {best['layer']}."
        )
    return Table("probe_arms", "Accuracy, with 95% intervals", columns, rows, notes=notes)


def best_layer(results: ProbeResults) -> Mapping[str, Any]:
    """Return the results of the layer whose probe scores best on the test items."""
    return max(results.layers, key=lambda row: row["probe"].value)


def lesion_table(results: ProbeResults) -> Table:
    """Tabulate how ablating each subspace of the hidden state changes the probe's accuracy and the model's output."""
    conditions = results.lesion["conditions"]
    rows = [{"removed": title, **conditions[name]} for name, title in LESIONS.items() if name in conditions]
    rows[0]["kl_change"] = None
    columns = [Column("removed", "Removed"), Column("kl_bits", "KL (bits)", "number")]
    columns += [
        share_column("kl_change", "Relative change"),
        share_column("probe_acc", "Probe"),
        share_column("output_acc", "Output"),
    ]
    layers = spans(set(results.lesion["layers"]))
    note = f"Up to {count(results.lesion['rank'], 'direction')} (LEACE: 1), at layer {layers}."
    return Table("probe_lesion", "Lesion", columns, rows, notes=[note])


def patching_table(results: ProbeResults) -> Table:
    """Tabulate the share of wrong answers that each kind of activation patch corrects."""
    patching = results.patching
    rows = [{"patch": PATCHES[name], "corrected": found} for name, found in patching["corrected"].items()]
    note = "The output had no item wrong, so there was nothing to patch."
    if rows:
        note = f"Of {count(patching['items'], 'wrongly answered item')}. The output is right on "
        note += f"{patching['matched_donor_acc'].value:.0%} of their matched donors."
    columns = [Column("patch", "Patch"), share_column("corrected", "Corrected")]
    return Table("probe_patching", "Patching", columns, rows, notes=[note])


def interfaces(results: ProbeResults) -> dict[str, Mapping[str, Any]]:
    """Return the model's results under each way of asking the question, such as yes/no or A/B, keyed by display title.
    The main formats come first, and then the rewordings of the A/B format.
    """
    asked = {title: results.ladder[name] for name, title in LADDER.items()}
    return asked | {f"A/B: {title}": results.surface_forms[name] for name, title in SURFACE_FORMS.items()}


def ladder_table(results: ProbeResults) -> Table:
    """Tabulate the accuracy of the model's own answers under each question format, such as yes/no or A/B."""
    rows = [
        {**found, "asked": title, "entropy": found["entropy_bits"].value}
        for title, found in interfaces(results).items()
    ]
    columns = [
        Column("asked", "Interface"),
        share_column("accuracy", "Output"),
        Column("first_rate", "First", "number", 2),
    ]
    columns += [Column("entropy", "Entropy", "number", 2), Column("answer_mass", "Mass", "number", 2)]
    note = (
        "First: how often the answer is Yes, A or the first name. Entropy: of the next token, in bits. "
        "Mass: the probability of the two answers together."
    )
    return Table("probe_ladder", "Ways to ask", columns, rows, notes=[note])


def probe_run_tables(run: Run) -> list[Table]:
    """Build the tables that the `probe` command prints: one for each experiment that was run, and then the verdict."""
    results = run.probe
    assert results
    tables = [arms_table(results)]
    if results.lesion:
        tables += [lesion_table(results), patching_table(results)]
    if results.ladder:
        tables.append(ladder_table(results))
    return [*tables, Table("verdict", "Verdict", [], [], about={"signature": run.signature}, findings=findings_of(run))]
