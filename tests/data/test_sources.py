import dataclasses
import fnmatch
import functools
import hashlib
import http.server
import json
import sys
import threading
from types import SimpleNamespace

import pandas
import pytest

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data import paper, sources
from lm_eval_causal.data.sources import DATA_VARIABLE, DATASETS, load

NEWS = [
    {"id": "a", "article": "One\ntwo.", "highlights": "1.50"},
    {"id": "b", "article": "Three.", "highlights": "007"},
]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), "utf-8")
    return path


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Stands in for the hub, so that no test reaches the network or the user's cache."""
    hub = SimpleNamespace(calls=[], error=None, files={})

    def snapshot_download(repository, *, repo_type, allow_patterns):
        for name in fnmatch.filter(hub.files, allow_patterns):
            (path := tmp_path / "hub" / name).parent.mkdir(parents=True, exist_ok=True)
            pandas.DataFrame(hub.files[name]).to_parquet(path)
        return tmp_path / "hub"

    def load_dataset(repository, name, *, split):
        hub.calls.append((repository, name, split))
        if hub.error:
            raise hub.error
        return SimpleNamespace(to_list=lambda: NEWS)

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    monkeypatch.delenv(DATA_VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return hub


def test_sources_come_in_order_and_are_printed(tmp_path, monkeypatch, hub, capsys, caplog):
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path))
    assert load("cnn_dailymail").rows == NEWS
    assert hub.calls == [("abisee/cnn_dailymail", "3.0.0", "test")]
    assert f"{DATA_VARIABLE} is set, but" in caplog.text
    assert "2 rows from the Hugging Face hub" in capsys.readouterr().err

    local = write(tmp_path / "cnn_dailymail/test.jsonl", NEWS[:1])
    loaded = load("cnn_dailymail")
    assert (loaded.rows, loaded.source, loaded.whole) == (NEWS[:1], str(local), False)
    assert f"from {local} (NOT the whole split of 11,490)" in capsys.readouterr().err

    assert load("cnn_dailymail", write(tmp_path / "mine.jsonl", NEWS[1:])).rows == NEWS[1:]
    assert "mine.jsonl (in place of cnn_dailymail)" in capsys.readouterr().err
    assert len(hub.calls) == 1


def test_only_the_split_in_use_is_downloaded(hub, tmp_path):
    hub.files = {f"3.0.0/test-0000{n}-of-00002.parquet": NEWS[n : n + 1] for n in range(2)}
    hub.files |= {"3.0.0/train-00000-of-00003.parquet": NEWS, "1.0.0/test-00000-of-00001.parquet": NEWS}
    assert load("cnn_dailymail").rows == NEWS
    assert len(list(tmp_path.rglob("*.parquet"))) == 2
    assert not hub.calls


def test_a_hub_that_fails_ends_in_the_three_ways(hub):
    hub.error = ConnectionError("refused")
    with pytest.raises(InputError, match=f"(?s)data_file.*{DATA_VARIABLE}.*hub.*refused.*news_demo_causal"):
        load("cnn_dailymail")


def test_fingerprint_and_derived_ids_follow_content_only(tmp_path):
    plain = load("cnn_dailymail", write(tmp_path / "a.jsonl", NEWS))
    saved = load("cnn_dailymail", write(tmp_path / "b.csv", 'Summary;SOURCE;x\n007;Three.;\n1.50;"One\r\ntwo.";y\n'))
    turned = load("cnn_dailymail", write(tmp_path / "c.jsonl", [{**row, "id": None} for row in NEWS]))
    edited = load("cnn_dailymail", write(tmp_path / "d.jsonl", [NEWS[0], {**NEWS[1], "highlights": "7"}]))
    assert plain.fingerprint == saved.fingerprint != edited.fingerprint
    assert len(bytes.fromhex(plain.fingerprint)) == 6
    assert saved.rows == turned.rows[::-1]


def test_equal_rows_get_distinct_ids_and_no_reference(tmp_path):
    first, second = load("news_demo", write(tmp_path / "a.txt", "Same.\nSame.\n")).rows
    assert first["id"] != second["id"]
    assert (first["article"], first["highlights"]) == ("Same.", None)


def test_rows_have_the_types_of_the_data_set(tmp_path):
    (row,) = load("openended_length", write(tmp_path / "a.csv", "ID,Prompt,Level,Topic\n007,Why?,2.0,5\n")).rows
    assert row == {"id": "007", "question": "Why?", "level": 2, "topic": "5"}
    (row,) = load("cmrc2018", write(tmp_path / "b.csv", "passage,question,answer\n文,问,答\n")).rows
    assert (row["context"], row["answers"]) == ("文", {"text": ["答"]})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cmrc2018", "question\nq\n", "no column 'context'"),
        ("news_demo", "source,prompt\na,b\n", "could each be the article"),
        ("news_demo", "id,article\n1,\n", "line 2, column 'article': the article is empty"),
        ("news_demo", "id,article\n1,a\n1,b\n", "line 3: the id '1' is also at"),
        ("length_zh", "question,level\nq,hard\n", "'hard' is not a level"),
        ("squad", "question\nq\n", "no data set 'squad'"),
    ],
)
def test_a_fault_in_a_data_file_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load(name, write(tmp_path / "a.csv", content))


@pytest.mark.parametrize("name", [name for name, dataset in DATASETS.items() if dataset.local is None])
def test_bundled_data_loads_whole(name):
    lines = (sources.tasks_folder() / "data" / f"{name}.jsonl").read_text("utf-8").strip().split("\n")
    loaded = load(name)
    assert (len(loaded.rows), loaded.whole) == (len(lines), True)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Two levels on a loopback server, pinned in place of the paper's."""
    folder = tmp_path / "served/length_levels"
    files = [write(folder / "level1.json", '{"k": ["a", "b"]}'), write(folder / "level2.json", '{"k": ["c", "d"]}')]
    hashes = tuple(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    monkeypatch.setitem(DATASETS, "length_zh", dataclasses.replace(DATASETS["length_zh"], size=4))
    monkeypatch.setitem(paper.SHA256, "length_levels", hashes)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(paper, "URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files
        server.shutdown()


def test_pinned_files_are_downloaded_mended_and_cached(served, tmp_path):
    loaded = load("length_zh")
    cells = [(row["question"], row["level"], row["topic"]) for row in loaded.rows]
    assert (cells, loaded.whole) == ([("a", 1, "1"), ("b", 1, "2"), ("c", 2, "1"), ("d", 2, "2")], True)
    write(tmp_path / "cache/lm-eval-causal/causal_dynamic/length_levels/level2.json", "damaged")
    assert load("length_zh") == loaded
    for file in served:
        file.unlink()
    assert load("length_zh") == loaded


def test_a_download_with_another_hash_is_not_kept(served, tmp_path):
    write(served[0], '["other"]')
    with pytest.raises(InputError, match=r"(?s)SHA256.*openended_length"):
        load("length_zh")
    assert not list((tmp_path / "cache").rglob("*.json"))


def test_a_local_copy_with_another_hash_is_refused(tmp_path, monkeypatch):
    write(tmp_path / "causal_dynamic/length_levels/level1.json", '["other"]')
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match=r"level1\.json .*not the paper's file"):
        load("length_zh")


def test_the_real_data(data_dir, monkeypatch):
    monkeypatch.setenv(DATA_VARIABLE, str(data_dir))
    difficulty, length, cmrc = load("difficulty_zh"), load("length_zh"), load("cmrc2018")
    assert [(row["level"], row["topic"]) for row in difficulty.rows] == [(1 + at // 200, None) for at in range(1000)]
    assert [(row["level"], row["topic"]) for row in length.rows] == [
        (level, str(topic)) for level in range(1, 6) for topic in range(1, 101)
    ]
    assert (cmrc.whole, len({row["context"] for row in cmrc.rows})) == (True, 848)
