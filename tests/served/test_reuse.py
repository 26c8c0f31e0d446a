"""A stored value is reused only for the model and the settings that produced it."""

import itertools
import json
import shutil

import pytest
import torch
from served.comparing import assert_same, score
from served.stand_in import DROP
from tiny import tiny_model, tiny_tokenizer

from lm_eval_causal import CausalError, Scorer, load_runs
from lm_eval_causal.analysis.gathering import boards_of

RARE = "§"  # in every row, and in no text that the checks before a run use
ROWS = [{"question": f"What does {RARE}{n} say?", "answer": f"{RARE}{n} says {'no' * n}."} for n in range(12)]


def with_other_embeddings(text, seed=0):
    """The first model, apart from how it reads the tokens of `text`."""
    model = tiny_model()
    ids = tiny_tokenizer().encode(text)[-1:]
    with torch.no_grad():
        model.get_input_embeddings().weight[ids] += torch.randn(32, generator=torch.Generator().manual_seed(seed))
    return model


@pytest.fixture
def run(command, server, write_rows, tmp_path):
    flags = "--server", server.address, "--pool-size", 4, "--num-concurrent", 1, "--max-retries", 2
    return lambda folder, *more: command("score", write_rows(ROWS), "--output", tmp_path / folder, *flags, *more)


def records(folder):
    (run,) = load_runs(folder)
    return run.records


def test_a_checkpoint_that_differs_only_on_the_runs_tokens_does_not_take_over_its_folder(server, run, tmp_path, caplog):
    assert run("out") == 0
    first = records(tmp_path / "out")
    assert run("out") == 0
    assert "holds this run already" in caplog.text

    server.model = with_other_embeddings(RARE)
    assert "differs in its model" in run("out")
    assert run("out", "--overwrite") == 0
    assert abs(records(tmp_path / "out")[0].qaci - first[0].qaci) > 0.01


def test_two_checkpoints_under_one_name_are_two_rows_and_a_rerun_is_one(server, run, tmp_path):
    assert (run("first"), run("again")) == (0, 0)
    server.model = with_other_embeddings(RARE)
    assert run("second") == 0
    (board,) = boards_of(load_runs([tmp_path / name for name in ("first", "again", "second")]))
    assert sorted(row.run.path.parent.name for row in board.rows) == ["again", "second"]
    assert len({row.label for row in board.rows}) == 2


def test_a_named_revision_is_stored(run, tmp_path):
    assert run("out", "--revision", "step100") == 0
    assert load_runs(tmp_path / "out")[0].model.revision == "step100"


@pytest.mark.parametrize("overwrite", [[], ["--overwrite"]], ids=["resumed", "overwritten"])
@pytest.mark.parametrize(("outage", "after"), [((503, "busy"), 25), ((200, DROP), 50)], ids=["503", "dropped"])
def test_no_value_of_a_model_that_came_back_from_an_outage_is_kept(server, run, tmp_path, outage, after, overwrite):
    def restart(path, body):
        if next(count) == after:
            server.model = with_other_embeddings(RARE)
            return outage
        return None

    assert run("clean") == 0
    count, server.before = itertools.count(), restart
    assert "holds another model" in run("out")
    server.model = tiny_model()
    assert run("out", *overwrite) == 0
    assert_same(records(tmp_path / "out"), records(tmp_path / "clean"))


@pytest.mark.parametrize("seed", range(4))
def test_a_swap_without_an_outage_is_noticed_whenever_it_comes(serve, seed):
    def swap(path, body):
        if next(count) == 5 + 11 * seed:
            server.model = with_other_embeddings(RARE, seed)

    server = serve()
    scorer = Scorer.from_server(server.address, num_concurrent=1)
    count, server.before = itertools.count(), swap
    with pytest.raises(CausalError, match="holds another model"):
        scorer.score(*zip(*(row.values() for row in ROWS), strict=True), pool_size=4, progress=False)


def test_the_harness_cache_does_not_serve_a_checkpoint_that_differs_on_the_runs_tokens(server, evaluate, tmp_path):
    def qaci(**cache):
        rows = [{"id": str(n), "article": row["question"], "highlights": "x"} for n, row in enumerate(ROWS[:4])]
        results = evaluate(model="server-causal", model_args={"base_url": server.address}, rows=rows, **cache)
        return results["results"]["cnn_dm_causal"]["qaci,none"]

    first = qaci(use_cache=str(tmp_path / "cache"))
    server.model = with_other_embeddings(RARE)
    assert qaci(use_cache=str(tmp_path / "cache")) == pytest.approx(qaci(), abs=1e-3)
    assert qaci() != pytest.approx(first, abs=1e-3)


def serve_an_adapter(server, folder):
    listing = server.recorded("/v1/models")
    base = listing["data"][0]
    listing["data"].append(base | {"id": "tuned", "root": str(folder), "parent": base["id"]})
    server.before = lambda path, _: path == "/v1/models" and (200, listing)


@pytest.mark.parametrize("with_tokenizer", [False, True])
def test_an_adapters_own_chat_template_is_used(server, tiny_folder, tmp_path, with_tokenizer):
    folder = tmp_path / "adapter"
    shutil.copytree(tiny_folder, folder) if with_tokenizer else folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": tiny_folder}))
    (folder / "chat_template.jinja").write_text("TUNED {{ messages[0].content }}")
    serve_an_adapter(server, folder)
    Scorer.from_server(server.address, model="tuned").score(["Why?"], ["So."], progress=False)
    assert any(server.tokenizer.decode(ids).startswith("TUNED Why?") for ids in server.cache)


def test_an_adapter_whose_files_cannot_be_read_is_refused(server, tmp_path):
    serve_an_adapter(server, tmp_path / "on another host")
    with pytest.raises(CausalError, match="may have a chat template of its own"):
        Scorer.from_server(server.address, model="tuned")


def generation_settings(server):
    settings = [body.get("sampling_params", body) for _, body in server.requests if body]
    return [one for one in settings if "stop" in one]


def test_no_sampling_setting_is_left_to_the_server(server):
    model_info = server.kind == "sglang" and server.recorded("/model_info")
    preferred = {"presence_penalty": 1.5, "regex": "a+"}
    server.before = lambda path, _: (
        path == "/model_info" and (200, model_info | {"preferred_sampling_params": preferred})
    )
    score(Scorer.from_server(server.address))
    neutral = {"temperature": 0, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    neutral |= {"presence_penalty": 0, "frequency_penalty": 0} | ({"regex": None} if model_info else {})
    assert generation_settings(server)
    for settings in generation_settings(server):
        assert settings.items() >= neutral.items()


def test_more_stop_strings_than_vllm_takes_give_the_same_answers(serve, tiny_folder):
    server = serve("vllm")
    server.before = lambda _, body: len((body or {}).get("stop", ())) > 4 and (400, {"error": "At most 4 stops."})
    local = Scorer.from_pretrained(tiny_folder)
    whole = score(local, max_new_tokens=12)
    letter = next(character for record in whole for character in record.answer[2:] if character.isascii())
    options = {"max_new_tokens": 12, "stop": ["one", "two", "three", "four", letter]}
    expected = score(local, **options)
    assert [record.answer for record in expected] != [record.answer for record in whole]
    assert_same(score(Scorer.from_server(server.address), **options), expected)
