import pytest
import tenacity
from served.stand_in import StandIn

from lm_eval_causal.core.secrets import KEY_VARIABLE


@pytest.fixture(autouse=True)
def _no_waiting_and_no_key(monkeypatch):
    monkeypatch.setattr("lm_eval_causal.backends.served.http.BACK_OFF", tenacity.wait_none())
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


@pytest.fixture
def serve(tiny_folder):
    def start(kind="sglang", seed=0):
        servers.append(StandIn(kind, tiny_folder, seed))
        return servers[-1]

    servers = []
    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(params=["sglang", "vllm"])
def server(request, serve):
    return serve(request.param)
