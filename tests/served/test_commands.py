"""server-causal, `score --server` and `sweep --server`, and the secrets that none of them may keep."""

import base64
import logging
import os
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from served.comparing import QUESTIONS, assert_same
from tiny import tiny_model

from lm_eval_causal import CausalError, Scorer, load_runs
from lm_eval_causal.core.secrets import KEY_VARIABLE

SECRET = "s3cret-w0rd"


def stock_task(kind, **more):
    rows = [{"q": question, "choices": ["yes", "no"], "gold": 0} for question in QUESTIONS]
    config = {"task": kind, "output_type": kind, "test_split": "test", "doc_to_text": "q", "doc_to_target": "q"}
    return config | {"custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)}} | more


def files_with_the_secret(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 1
    return [path for path in files if SECRET.encode() in path.read_bytes() + bytes(path)]


def test_our_task_gives_the_values_of_hf_causal(server, evaluate):
    served = evaluate(model="server-causal", model_args={"base_url": server.address}, limit=4)
    found, expected = (
        {key: value for key, value in results["results"]["cnn_dm_causal"].items() if isinstance(value, float)}
        for results in (served, evaluate(limit=4))
    )
    assert found == pytest.approx(expected, abs=1e-2, nan_ok=True)
    assert len(found) > 10


def test_stock_tasks_give_the_responses_of_hf(server, evaluate):
    def responses(**model):
        tasks = [
            stock_task("multiple_choice", doc_to_choice="choices", doc_to_target="gold"),
            stock_task("loglikelihood_rolling"),
            stock_task("generate_until", generation_kwargs={"until": ["e"]}),
        ]
        samples = evaluate(*tasks, **model)["samples"]
        return {task: [sample["filtered_resps"][0] for sample in rows] for task, rows in samples.items()}

    found, expected = responses(model="server-causal", model_args={"base_url": server.address}), responses(model="hf")
    assert found["generate_until"] == expected["generate_until"]
    assert found["loglikelihood_rolling"] == pytest.approx(expected["loglikelihood_rolling"], abs=1e-2)
    assert sum(found["multiple_choice"], ()) == pytest.approx(sum(expected["multiple_choice"], ()), abs=1e-3)


def test_the_probe_is_refused(serve, evaluate, command):
    with pytest.raises(CausalError, match="hidden states"):
        evaluate("tongue_tie_demo", model="server-causal", model_args={"base_url": serve().address})
    assert "hidden states" in command("probe", "--server", serve().address, "--demo")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"api_key": SECRET}, KEY_VARIABLE), ({"num_concurent": 2}, "mean num_concurrent"), ({"dtype": "half"}, "starts")],
)
def test_an_argument_that_would_be_ignored_is_refused(serve, evaluate, arguments, message):
    with pytest.raises(CausalError, match=message):
        evaluate(model="server-causal", model_args={"base_url": serve().address, **arguments})


def test_sweep_skips_a_finished_model_and_runs_another_at_the_same_address(
    serve, command, tmp_path, no_environment_survey, monkeypatch, caplog
):
    def runs():
        flags = "--tasks", "openended_difficulty", "--limit", 1, "--gen-kwargs", "max_gen_toks=2"
        assert command("sweep", "--server", server.address, "--output", tmp_path, *flags) == 0
        return len(load_runs(tmp_path))

    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv(KEY_VARIABLE, SECRET)
    (server := serve()).key = f"Bearer {SECRET}"
    assert (runs(), runs()) == (1, 1)
    server.model = tiny_model(seed=1)
    assert runs() == 2
    assert files_with_the_secret(tmp_path) == []
    assert SECRET not in caplog.text


def test_the_stock_command_stores_and_prints_no_password(serve, tmp_path):
    address = (server := serve()).address.replace("://", f"://me:{SECRET}@")
    server.key = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
    words = "--tasks", "openended_difficulty", "--model", "server-causal", "--model_args", f"base_url={address}"
    words += "--limit", "1", "--gen_kwargs", "max_gen_toks=2", "--log_samples", "--output_path", "out"
    done = subprocess.run(
        [Path(sys.executable).with_name("lm_eval"), *words, "--use_cache", "cache"],
        cwd=tmp_path,
        env=os.environ | {"LMEVAL_LOG_LEVEL": "DEBUG"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert SECRET not in done.stdout + done.stderr
    assert files_with_the_secret(tmp_path) == []
    assert load_runs(tmp_path / "out")[0].model.engine == "SGLang 1.0.1"


def test_score_keeps_no_key_even_where_the_server_repeats_it(serve, command, write_rows, tmp_path, monkeypatch, capsys):
    server, rows = serve("vllm"), write_rows([{"question": question} for question in QUESTIONS])
    words = "score", rows, "--server", server.address, "--max-new-tokens", 3, "--output", tmp_path / "out"
    monkeypatch.setenv(KEY_VARIABLE, SECRET)
    server.key = "Bearer another"
    assert KEY_VARIABLE in (message := command(*words))
    server.key = f"Bearer {SECRET}"
    assert command(*words) == 0
    assert SECRET not in message + "".join(capsys.readouterr())
    assert files_with_the_secret(tmp_path) == []
    expected = Scorer.from_pretrained(server.folder).score(QUESTIONS, max_new_tokens=3)
    assert_same(load_runs(tmp_path / "out")[0].records, expected)
