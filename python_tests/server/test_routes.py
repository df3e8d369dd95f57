import asyncio
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast.server.batching import Batcher
from mmrec_fast.server.guards import Guards
from mmrec_fast.server.live_run import LiveRun
from mmrec_fast.server.schemas import MOST_BODY_BYTES, RecommendBody, RecommendQuery
from python_tests.cli.test_commands import run
from python_tests.server.conftest import serving


@pytest.fixture(scope="module")
def client(address):
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def rec(served_run):
    return mf.load(served_run)


def requests_for(items):
    return [
        {"user": ["shopper-1"]},
        {"user": ["shopper-1", "nobody", "shopper-2"], "k": 3, "unknown_users": "trending"},
        {"user": ["shopper-3"], "filter": {"category": ["tent", "pan"]}, "diversity": 0.5},
        {
            "user": ["shopper-4"],
            "history": [items[0], "gone"],
            "explain": True,
            "include_seen": True,
        },
        {"history": items[:2], "allow": [*items[:30], "gone"], "deny": items[4:9]},
    ]


@pytest.mark.parametrize("number", range(5))
def test_http_python_and_the_command_line_give_the_same_lists(
    client, rec, served_run, capsys, number
):
    asked = requests_for(rec.item_ids)[number]
    keywords = {name: value for name, value in asked.items() if name != "user"}
    ranking = (
        rec.recommend(asked["user"], **keywords)
        if "user" in asked
        else rec.recommend_for(**keywords)
    )
    assert ranking.items[0]
    conditions = [
        f"{name}={value}" for name, values in asked.get("filter", {}).items() for value in values
    ]
    flat, words = asked | {"filter": conditions}, []
    for name, value in flat.items():
        flag = "-k" if name == "k" else f"--{name.replace('_', '-')}"
        for one in value if isinstance(value, list) else [value]:
            words += [flag] if one is True else [flag, one]
    assert (
        json.loads(run(capsys, "recommend", served_run, "--json", *words)[1]) == ranking.records()
    )
    assert client.get("/recommend", params=flat).json() == ranking.records()
    assert client.post("/recommend", json=asked).json() == ranking.records()


def test_similar_items_and_a_column_as_a_parameter(client, rec):
    expected = rec.similar(rec.item_ids[3], 4, filter={"category": ["lamp", "pan"]}).records()
    asked = {"item": rec.item_ids[3], "k": 4, "category": ["lamp", "pan"]}
    assert client.get("/similar", params=asked).json() == expected


def test_requests_that_share_a_batch_each_get_their_own_answer(client, rec):
    def ask(number):
        user, k = rec.user_ids[number % 150] if number % 11 else "nobody", 3 + number % 2
        wanted = {"style": "retro"} if number % 3 else {}
        response = client.get("/recommend", params={"user": user, "k": k} | wanted)
        if user == "nobody":
            return response.status_code == 404
        return response.json() == rec.recommend(user, k, filter=wanted).records()

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(ask, range(300)))


def test_a_batch_is_one_call_and_outlives_a_cancelled_request():
    calls = []

    async def ask_three():
        batcher = Batcher()
        futures = [
            batcher.ask("kind", lambda names: calls.append(names) or names, name) for name in "abc"
        ]
        futures.pop(1).cancel()
        return await asyncio.gather(*futures)

    assert asyncio.run(ask_three()) == ["a", "c"]
    assert calls == [["a", "c"]]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/recommend", 400, "give user"),
        ("/recommend?user=nobody", 404, "no user 'nobody'"),
        ("/recommend?history=nothing", 404, "none of history is known"),
        ("/recommend?user=shopper-1&k=0", 422, "k: Input should be greater"),
        ("/recommend?user=shopper-1&k=1001", 422, "1000"),
        ("/recommend?user=shopper-1&diversity=nan", 422, "diversity"),
        ("/recommend?user=shopper-1&colour=red", 400, "no column 'colour'"),
        ("/recommend?user=shopper-1&filter=red", 400, "COLUMN=VALUE"),
        ("/recommend?k=1000" + "&user=shopper-1" * 101, 400, "100,000 items in all"),
        ("/recommend?k=600&explain=1&user=shopper-1&user=shopper-2", 400, "with explain"),
        ("/similar", 422, "item"),
        ("/similar?item=%ff", 404, "no item"),
        ("/picture?item=../run.json", 404, "no item"),
        ("/../run.json", 404, "Not Found"),
        ("/history?user=nobody", 404, "no user"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_url_gets_its_cause(client, path, status, cause):
    response = client.get(path)
    assert response.status_code == status
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 422, "JSON"),
        (b"\xff\xfe\xff", 400, "body"),
        (b"[" * 100_000, 400, "body"),
        (b'{"usres": [1]}', 422, "usres"),
        (b'{"users": "\\ud800"}', 404, "no user"),
        (b'{"users": [1.5]}', 422, "users"),
        (b'{"users": "shopper-1", "k": NaN}', 422, "k"),
        (json.dumps({"users": [1] * 1001}).encode(), 422, "at most 1000"),
        (b" " * (MOST_BODY_BYTES + 1), 413, "at most"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_gets_its_cause(client, body, status, cause):
    response = client.post(
        "/recommend", content=iter([body]), headers={"Content-Type": "application/json"}
    )
    assert response.status_code == status
    assert cause in response.json()["detail"]


@settings(max_examples=150)
@given(st.data())
def test_no_request_gets_a_500(client, rec, data):
    names = st.sampled_from(
        [*RecommendBody.model_fields, *RecommendQuery.model_fields, "category", "item"]
    )
    known = st.sampled_from(["shopper-1", *rec.item_ids[:2], "trending", "category=pan", "1e+400"])
    scalars = (
        known
        | st.booleans()
        | st.integers(-2, 2000)
        | st.floats()
        | st.text(max_size=5)
        | st.none()
    )
    flat = scalars | st.lists(scalars, max_size=3)
    base = data.draw(st.sampled_from(requests_for(rec.item_ids)))
    query = base | data.draw(st.dictionaries(names, flat, max_size=2))
    body = json.dumps(
        base
        | data.draw(
            st.dictionaries(names, flat | st.dictionaries(names, flat, max_size=2), max_size=2)
        )
    )
    assert (
        client.post(
            "/recommend", content=body, headers={"Content-Type": "application/json"}
        ).status_code
        < 500
    )
    for path in ("/recommend", "/similar"):
        assert client.get(path, params=query).status_code < 500


def test_it_only_reads_and_answers_only_to_its_own_name(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {(path, verb) for path in paths for verb in paths[path] if verb != "get"} == {
        ("/recommend", "post")
    }
    assert client.get("/health", headers={"Host": "LOCALHOST:1"}).json()["status"] == "ok"
    assert (
        "--allow-host" in client.get("/health", headers={"Host": "shop.example"}).json()["detail"]
    )


def test_a_retrained_run_is_picked_up_without_a_failed_request(served_run, shop, tmp_path):
    folder = shutil.copytree(served_run, tmp_path / "run")
    runs = [mf.load(served_run), mf.fit("popularity", shop)]
    answers = [rec.recommend("shopper-1").records() for rec in runs]
    with (
        serving(folder) as address,
        httpx.Client(base_url=address, trust_env=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        for turn in (1, 0, 1):
            saving = pool.submit(runs[turn].save, folder, overwrite=True)
            deadline = time.monotonic() + 60
            while (answer := client.get("/recommend?user=shopper-1").json()) != answers[turn]:
                assert answer == answers[1 - turn]
                assert time.monotonic() < deadline
            saving.result()
            runs[1 - turn].revisions.clear()


def test_a_damaged_run_leaves_the_old_one_whole(served_run, tmp_path, warned):
    live = LiveRun(folder := shutil.copytree(served_run, tmp_path / "run"))
    scorer, file = live.scorer, folder / "tables.safetensors"
    items, content = scorer.run.tables.items.clone(), file.read_bytes()
    with file.open("r+b") as opened:
        opened.write(bytes(len(content)))
    live.refresh()
    assert (live.scorer, "damaged" in live.error, "Keeping" in warned()) == (scorer, True, True)
    assert scorer.run.tables.items.equal(items)
    file.write_bytes(content)
    live.refresh()
    assert live.error is None
    assert live.scorer is not scorer


def test_a_run_that_is_served_from_within_its_folder_is_reloaded(served_run, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(served_run, tmp_path / "run"))
    live = LiveRun(".")
    scorer = live.scorer
    monkeypatch.chdir(tmp_path)
    mf.load(served_run).save(folder, overwrite=True)
    live.refresh()
    assert live.error is None
    assert live.scorer is not scorer


def test_an_allowed_host_may_be_given_with_its_port():
    assert Guards(None, ["Shop.example:8443", "::1"]).host_names == {"shop.example", "::1"}
