"""`prompts compare`, after real calls."""

from tests.support.bodies import assistant, request, user
from tests.support.gateway import KEY, running
from tests.support.terminal import Terminal


def test_the_exit_status_gates_a_promotion(monkeypatch):
    monkeypatch.setattr("cachegate.usage.canary.MIN_GROUPS", 8)
    monkeypatch.setattr("cachegate.gateway.model_call.ModelCall.elapsed_ms", lambda _: 1.0)  # Load must not decide.
    with running() as gateway:
        run = Terminal(gateway.url, KEY)
        gateway.publish("faq", system=[{"text": "Be kind."}])
        gateway.publish("faq", label=None, system=[{"text": "Be curt."}])
        assert "faq has no canary" in run("prompts compare faq", exit_code=2)
        run("prompts promote faq@2 --percent 50")

        def call(question, *history, prompt="faq"):
            reply = gateway.converse(request(user(question), *history, system=()), prompt=prompt)
            is_canary = reply.headers["x-cachegate-prompt"] == "faq@2"
            for name, value in {"tone": 0.2 if is_canary else 0.9, "right": 1}.items():
                path = f"/v1/requests/{reply.headers['x-cachegate-request-id']}/scores"
                gateway.http.post(path, json={"name": name, "value": value}).raise_for_status()

        for turn in range(10):
            for version in (1, 2):
                call("One long talk.", assistant("Yes?"), user(f"Turn {turn}."), prompt=f"faq@{version}")
        assert "Calls 10 10" in run.rows("prompts compare faq", "--score=tone", exit_code=3)

        for number in range(30):
            call(f"Question {number}?")
        shown = run.rows("prompts compare faq@prod", exit_code=1)
        assert "tone 0.900 0.200 -0.700 -0.700 to -0.700 (97.5%) worse" in shown
        assert "The canary is worse: tone." in " ".join(shown)
        assert run.json("prompts compare faq --score right") == gateway.get("/v1/prompts/faq/comparison", score="right")
        assert any(row.startswith("tone 0.900 (") for row in run.rows("usage --prompt faq"))
