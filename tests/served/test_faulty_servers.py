"""A server that is wrong in any way gives a message, never a number."""

import pytest
from served.comparing import assert_same, score
from tiny import tiny_model

from lm_eval_causal import CausalError, Scorer


def scored_entries(reply):
    """The list with an entry for each scored token; None in a reply to a request to generate."""
    holder = reply.get("meta_info") or (reply if "prompt_logprobs" in reply else reply.get("choices", [{}])[0])
    return holder.get("input_token_logprobs") or holder.get("prompt_logprobs")


def with_value(value):
    def change(entries):
        if isinstance(last := entries[-1], list):
            last[0] = value
        else:
            entries[-1] = {token: {"logprob": value} for token in last}

    return change


def other_id(entries):
    entries[-1] = [-1.0, 3, None] if isinstance(entries[-1], list) else {"3": {"logprob": -1.0}}


def null_entry(entries):
    entries[-1] = None


@pytest.mark.parametrize(
    "change",
    [*map(with_value, (None, -9999, -9999.0, float("nan"), 2.5, "-1")), other_id, null_entry, list.pop],
    ids=["null", "-9999", "-9999.0", "nan", "positive", "text", "other id", "null entry", "short"],
)
def test_a_bad_value_in_mid_run_is_an_error(server, change):
    def spoil(path, body, reply):
        if (entries := scored_entries(reply)) and 222 in body.get("input_ids", body.get("token_ids", ())):
            change(entries)

    scorer, server.after = Scorer.from_server(server.address), spoil
    with pytest.raises(CausalError, match="cannot be trusted"):
        scorer.token_logprobs([[5, 6]], [[222, 8, 9]])


@pytest.mark.parametrize("fault", ["short", "abort"])
def test_a_generation_that_was_cut_is_an_error(server, fault):
    def spoil(path, body, reply):
        holder = reply.get("meta_info") or reply["choices"][0]
        if not scored_entries(reply) and fault == "short":
            (reply.get("output_ids") or holder["token_ids"]).pop()
        elif not scored_entries(reply):
            holder["finish_reason"] = {"type": "abort"} if "meta_info" in reply else "abort"

    scorer, server.after = Scorer.from_server(server.address), spoil
    with pytest.raises(CausalError, match="cannot be trusted"):
        score(scorer)


@pytest.mark.parametrize("shift", [0, -100])
def test_logits_are_not_taken_for_log_probabilities(server, shift):
    server.logits_shift = shift
    with pytest.raises(CausalError, match="--logprobs-mode"):
        Scorer.from_server(server.address)


@pytest.mark.parametrize("path", ["/tokenize", "/detokenize"])
def test_another_tokenizer_is_refused(server, path):
    server.after = lambda asked, _, reply: asked == path and reply.update(tokens=[5], text="a", prompt="a")
    with pytest.raises(CausalError, match=r"another tokenizer.*--tokenizer"):
        Scorer.from_server(server.address)


@pytest.mark.parametrize("fault", ["forbidden", "junk"])
def test_without_an_exact_cached_route_the_plain_one_is_used_and_the_flag_named(serve, tiny_folder, fault, caplog):
    def junk(path, body, reply):
        for entry in filter(None, reply["prompt_logprobs"]) if path.startswith("/inference") else ():
            entry.update({token: {"logprob": -1.0} for token in entry})

    server = serve("vllm")
    server.before = lambda path, _: fault == "forbidden" and path.startswith("/inference") and (403, {})
    server.after = junk
    assert_same(score(Scorer.from_server(server.address)), score(Scorer.from_pretrained(tiny_folder)))
    assert "--enable-scale-out" in caplog.text


def test_a_prefix_cache_that_is_off_is_named(serve, caplog):
    (server := serve()).after = lambda _, __, reply: reply.get("meta_info", {}).update(cached_tokens=0)
    Scorer.from_server(server.address)
    assert "--disable-radix-cache" in caplog.text


def test_bad_ids_and_lengths_are_never_sent(server):
    scorer = Scorer.from_server(server.address)
    for prompt, message in ([260], "outside 0 to 259"), ([5] * 1023, "past the server's"):
        with pytest.raises(CausalError, match=message):
            scorer.token_logprobs([prompt], [[7]])
    assert not any(ids[-1] == 7 for ids in server.cache)


@pytest.mark.parametrize(
    ("listing", "reason"),
    [
        ((200, {"data": [{"id": "m", "owned_by": "llamacpp"}]}), "llama.cpp"),
        ((200, {"data": [{"id": "m", "owned_by": "me"}]}), "off by one"),
        ((200, {"data": [{"id": "m", "owned_by": "library"}]}), "Ollama"),
        ((200, {"data": [{"id": "m", "owned_by": "HuggingFaceTB"}]}), "transformers serve"),
        ((200, "<html>Welcome</html>"), "not JSON"),
        ((404, {}), "neither SGLang nor vLLM"),
    ],
)
def test_a_server_that_cannot_do_the_job_is_refused_with_the_reason(serve, listing, reason):
    (server := serve()).before = lambda *_: listing
    with pytest.raises(CausalError, match=reason):
        Scorer.from_server(server.address)


@pytest.mark.parametrize("setting", [{"num_beams": 2}, {"no_repeat_ngram_size": 2}, {"do_sample": 1, "typical_p": 0.5}])
def test_a_setting_that_it_cannot_honour_is_refused(server, setting):
    with pytest.raises(CausalError, match=f"cannot honour the generation setting {[*setting][-1]}"):
        score(Scorer.from_server(server.address), gen_kwargs=setting)


def test_a_least_length_that_the_server_ignores_is_an_error(server):
    scorer = Scorer.from_server(server.address)
    with pytest.raises(CausalError, match="ends before min_new_tokens"):
        score(scorer, gen_kwargs={"min_new_tokens": 4, "eos_token_id": score(scorer)[0].answer_ids[1]})


def test_a_model_that_it_does_not_have_is_refused(server):
    with pytest.raises(CausalError, match="has no model 'other'"):
        Scorer.from_server(server.address, model="other")


def test_replicas_must_hold_one_model(serve):
    with pytest.raises(CausalError, match="other values than the first"):
        Scorer.from_server([serve().address, serve(seed=1).address])


def test_a_model_that_is_swapped_between_calls_is_noticed(server):
    scorer, server.model = Scorer.from_server(server.address), tiny_model(seed=1)
    with pytest.raises(CausalError, match="holds another model"):
        score(scorer)
