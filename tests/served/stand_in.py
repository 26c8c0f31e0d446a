"""A server on loopback that answers as SGLang or vLLM do: their recorded replies, with a tiny model's values."""

import copy
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from served.record import FOLDER, MODEL
from tiny import VOCABULARY, tiny_model, tiny_tokenizer

from lm_eval_causal.backends.hf.prefix_tree import shared_length

RECORDED = {kind: json.loads((FOLDER / f"{kind}.json").read_text()) for kind in ("sglang", "vllm")}
CONTEXT = 1024
DROP = object()  # in place of a reply: the connection closes


class StandIn(ThreadingHTTPServer):
    """`before(path, body)` may return a status and a reply in place of the real ones; `after` may change those."""

    request_queue_size = 512

    def __init__(self, kind, folder, seed=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.kind, self.folder, self.address = kind, folder, f"http://127.0.0.1:{self.server_port}"
        self.model, self.tokenizer = tiny_model(seed=seed), tiny_tokenizer()
        self.before, self.after, self.logits_shift, self.key = lambda *_: None, lambda *_: None, None, None
        self.requests, self.cache, self.computed, self.lock = [], set(), 0, threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that has given up is no error."""

    def recorded(self, name):
        text = json.dumps(RECORDED[self.kind][name]).replace(MODEL, self.folder)
        return json.loads(text.replace("2048", str(CONTEXT)).replace("2042", str(CONTEXT - 6)))

    def answer(self, path, body):
        if early := self.before(path, body):
            return early
        with self.lock:
            self.requests.append((path, copy.deepcopy(body)))
            reply = self._reply(path, body)
        if reply is None:
            return 404, {"detail": "Not Found"}
        self.after(path, body, reply)
        return 200, reply

    def _reply(self, path, body):
        if path == "/tokenize":
            return self.recorded(path) | {"tokens": self.tokenizer.encode(body["prompt"], add_special_tokens=False)}
        if path == "/detokenize":
            return dict.fromkeys(self.recorded(path), self.tokenizer.decode(body["tokens"]))
        if body is None:
            return self.recorded(path) if path in RECORDED[self.kind] else None
        return {"sglang": self._sglang, "vllm": self._vllm}[self.kind](path, body)

    def _sglang(self, path, body):
        ids, settings = body["input_ids"], body["sampling_params"]
        if not body.get("return_logprob"):
            written, reason, matched = self.write(ids, settings["max_new_tokens"], settings, "sampling_seed")
            reply = self.recorded("length")["reply"] | {"output_ids": written}
            reply["meta_info"] |= {"prompt_tokens": len(ids), "completion_tokens": len(written)}
            reply["meta_info"]["finish_reason"] = {"type": reason, "matched": matched}
            return reply
        start, reply = (
            body["logprob_start_len"],
            self.recorded("best" if body["top_logprobs_num"] else "plain")["reply"],
        )
        values, best, cached = self.score(ids, start)
        entries = [[value, token, None] for value, token in zip([None, *values], ids[start:], strict=True)]
        reply["meta_info"] |= {"prompt_tokens": len(ids), "cached_tokens": cached, "input_token_logprobs": entries}
        if body["top_logprobs_num"]:
            reply["meta_info"]["input_top_logprobs"] = [None, *([[value, token, None]] for value, token in best)]
        return reply

    def _vllm(self, path, body):
        by_tokens = path == "/inference/v1/generate"
        ids, settings = (body["token_ids"], body["sampling_params"]) if by_tokens else (body["prompt"], body)
        reply = self.recorded("reused" if by_tokens else "length")["reply"]
        holder = reply if by_tokens else reply["choices"][0]
        holder["prompt_token_ids"] = None if by_tokens else ids
        if "prompt_logprobs" in settings:
            holder["prompt_logprobs"], cached = self.prompt_logprobs(ids, settings)
            reply["usage"]["prompt_tokens_details"]["cached_tokens"] = cached
        else:
            written, reason, matched = self.write(ids, settings["max_tokens"], settings, "seed")
            holder |= {"token_ids": written, "finish_reason": reason, "stop_reason": matched}
            reply["usage"]["completion_tokens"] = len(written)
        return reply

    def prompt_logprobs(self, ids, settings):
        """As vLLM gives them, and the number of cached tokens."""
        start = settings.get("prompt_logprob_start", 0)
        values, best, cached = self.score(ids, start)
        entries = [
            ({str(top[1]): {"logprob": top[0]}} if settings["prompt_logprobs"] else {}) | {str(id_): {"logprob": value}}
            for id_, value, top in zip(ids[start + 1 :], values, best, strict=True)
        ]
        return [None] * (start + 1) + entries, cached

    @torch.no_grad()
    def _logits(self, ids):
        assert 0 <= min(ids) <= max(ids) < VOCABULARY, "SGLang would die of this"
        assert len(ids) <= CONTEXT
        return self.model(torch.tensor([ids])).logits[0]

    def _remember(self, ids, reusable):
        cached = min(reusable, max((shared_length(tuple(ids), earlier) for earlier in self.cache), default=0))
        self.cache.add(tuple(ids))
        self.computed += len(ids) - cached
        return cached

    def score(self, ids, start):
        logits = self._logits(ids)[start:-1]
        rows = logits.log_softmax(-1) if self.logits_shift is None else logits + self.logits_shift
        best = list(zip(*(part.tolist() for part in rows.max(-1)), strict=True))
        return rows[range(len(rows)), ids[start + 1 :]].tolist(), best, self._remember(ids, start)

    def write(self, prompt, most, settings, seed_name):
        """The tokens, the reason that they end, and the end token or stop string."""
        written, stream = [], torch.Generator().manual_seed(settings.get(seed_name) or 0)
        self._remember(prompt, len(prompt) - 1)
        while len(written) < most:
            logits = self._logits([*prompt, *written])[-1]
            drawn = settings["temperature"] and torch.multinomial(logits.softmax(-1), 1, generator=stream)
            written.append(int(drawn if settings["temperature"] else logits.argmax()))
            text = self.tokenizer.decode(written)
            for matched in (
                *(one for one in settings["stop"] if one in text),
                *{written[-1]} & {*settings["stop_token_ids"]},
            ):
                return written, "stop", matched
        return written, "length", None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._respond(None)

    def do_POST(self):
        self._respond(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _respond(self, body):
        if self.server.key not in (None, given := self.headers["Authorization"]):
            status, reply = 401, {"error": f"{given} is not our key"}
        else:
            status, reply = self.server.answer(self.path, body)
        if reply is not DROP:
            with suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(reply.encode() if isinstance(reply, str) else json.dumps(reply).encode())

    def log_message(self, *_):
        """Nothing is printed."""
