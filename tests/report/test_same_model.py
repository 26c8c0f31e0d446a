"""Which runs are of the same model."""

import random
import shutil

import pytest
from report.harness_logs import Seeded, boards, edit_results, log, quiz
from verdicts import kinds

from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.report.render.export import EXPORTS
from lm_eval_causal.store.model_setup import NEUTRAL_ARGUMENTS, read_model_setup


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    log(folder, quiz(), quiz("other"))
    return folder


@pytest.fixture
def loaded(original, tmp_path):
    """Store the same logs once for each of some `model_args`."""

    def store(*all_arguments, source="hf"):
        for number, arguments in enumerate(all_arguments):

            def change(results, number=number, arguments=arguments):
                results["config"]["model_args"] = arguments
                results.update(date=number, model_source=source)

            edit_results(shutil.copytree(original, tmp_path / str(number)), change)
        return tmp_path

    return store


def labels(folder):
    """They are the same on each board and in the matrix."""
    (matrix,) = leaderboard([folder], kind="matrix")
    found = sorted(row["label"] for row in matrix.rows)
    assert [sorted(row.label for row in board.rows) for board in boards(folder)] == [found, found]
    return found


@pytest.mark.parametrize(
    ("source", "argument", "shown"),
    [
        ("hf", "load_in_4bit=True", "load_in_4bit=True"),
        ("hf", "gguf_file=q2.gguf", "gguf_file=q2.gguf"),
        ("hf", "subfolder=step-9", "subfolder=step-9"),
        ("hf", "add_bos_token=false", "add_bos_token=False"),
        ("hf", "a_flag_of_a_later_release=2", "a_flag_of_a_later_release=2"),
        ("hf", "think_end_token=</think>", "think_end_token=</think>"),
        ("vllm", "quantization=fp8", "quantization=fp8"),
        ("vllm", "dtype=float16", "dtype=float16"),
        ("vllm", "lora_local_path=adapter", "lora_local_path=adapter"),
    ],
)
def test_an_argument_that_can_change_a_score_makes_a_row_and_names_it(loaded, source, argument, shown):
    folder = loaded("pretrained=org/tiny", f"pretrained=org/tiny,{argument}", source=source)
    assert labels(folder) == ["tiny", f"tiny ({shown})"]


def test_revisions_of_vllm_are_rows(loaded):
    folder = loaded("pretrained=org/tiny", {"pretrained": "org/tiny", "revision": "step9"}, source="vllm")
    assert labels(folder) == ["tiny (revision main)", "tiny (revision step9)"]


def test_batching_devices_defaults_and_the_form_of_the_arguments_make_no_row(loaded):
    folder = loaded(
        "pretrained=org/tiny,add_bos_token=True,max_length=64",
        {"max_length": 64, "add_bos_token": True, "pretrained": "org/tiny", "parallelize": True, "token": "secret"},
        "pretrained=org/tiny,batch_size=8,max_length=64,add_bos_token=true,revision=main,dtype=auto,load_in_8bit=False",
    )
    assert labels(folder) == ["tiny"]
    assert boards(folder)[0].rows[0].run.date == 2


def test_only_the_arguments_that_count_decide_whatever_their_order_and_form():
    rng = random.Random(0)
    counting = {"load_in_4bit": True, "quantization": "awq", "max_length": 512, "enable_thinking": False}
    for _ in range(200):
        chosen = [rng.sample(sorted(counting), rng.randint(0, 2)) for _ in range(2)]
        setups = []
        for names in chosen:
            items = [(name, counting[name]) for name in names] + [("pretrained", "org/tiny")]
            items += [(name, rng.randint(1, 9)) for name in rng.sample(sorted(NEUTRAL_ARGUMENTS), 3)]
            rng.shuffle(items)
            arguments = dict(items) if rng.random() < 0.5 else ",".join(f"{name}={value}" for name, value in items)
            setups.append(read_model_setup({"config": {"model_args": arguments}}))
        assert (setups[0] == setups[1]) == (set(chosen[0]) == set(chosen[1]))


def test_no_output_shows_a_credential(loaded):
    folder = loaded(
        'model=m,base_url=https://me:SECRET1@one.invalid/v1?code=SECRET2,header={"a": "b", "X": "c,d=SECRET3"}',
        {"model": "m", "base_url": "https://two.invalid/v1", "azure_ad_token": "SECRET4", "extra": {"key": "SECRET5"}},
        source="local-completions",
    )
    assert len(labels(folder)) == 2
    assert "SECRET" not in EXPORTS["json"](leaderboard([folder]))


def test_other_log_probabilities_at_one_path_are_another_checkpoint_and_equal_ones_a_rerun(tmp_path):
    for name, seed in (("first", 1), ("again", 1), ("retrained", 2)):
        log(tmp_path / name, quiz(), model=Seeded(seed), model_args="pretrained=/models/final")
    (board,) = boards(tmp_path)
    assert sorted(row.label for row in board.rows) == ["final (again)", "final (retrained)"]
    assert len(board.notices) == 1  # about the rerun


@pytest.mark.parametrize(
    ("facts", "rows", "has_notice"),
    [
        ([{}, {}], 1, True),
        ([{"model_sha": "a" * 40}, {"model_sha": "a" * 40}], 1, False),
        ([{"model_sha": "a" * 40}, {"model_sha": "b" * 40}], 2, False),
        ([{"model_num_parameters": 5}, {"model_num_parameters": 6}], 2, False),
    ],
)
def test_one_path_on_different_tasks_is_two_rows_or_has_a_notice(tmp_path, facts, rows, has_notice):
    for name, own in zip("ab", facts, strict=True):
        log(tmp_path / name, quiz(name), model_args="pretrained=/models/final")
        edit_results(tmp_path / name, lambda results, own=own: results["config"].update(own))
    (matrix,) = leaderboard([tmp_path], kind="matrix")
    assert len(matrix.rows) == rows
    assert ("unverified_checkpoint" in kinds(matrix)) == has_notice
