"""Models of texts in the service: through each interface, and on the page. They share one server."""

import json

import pytest

import flowgauge
from tests.service.explorer.browsing import FIGURES, KEY, MARKUP, expect, settle, shown, visit
from tests.serving import serve
from tests.texts import STRANGE, requests, saved_models

ROWS = requests(300, seed=1)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return saved_models(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def server(folders):
    with serve(*folders, api_key=KEY, env={"HF_HUB_OFFLINE": "1"}) as server:
        yield server


def test_every_interface_gives_the_same_scores(server, folders, tmp_path):
    for folder, rows in zip(folders, (ROWS[["text"]], ROWS), strict=True):
        model, wanted = folder.name, pytest.approx(-flowgauge.load(folder).score_samples(rows), abs=1e-3)
        assert server.post("/log_prob", inputs=rows.to_dict("records"), model=model)["score"] == wanted
        csv = {"content": rows.to_csv(index=False), "headers": {"Content-Type": "text/csv"}}
        assert server.client.post(f"/log_prob?model={model}", **csv).json()["score"] == wanted
        assert flowgauge.Client(server.url, KEY, model=model).log_prob(ROWS)["score"].tolist() == wanted
        tensors = server.client.get(f"/v2/models/{model}").json()["inputs"]
        for tensor, name in zip(tensors, rows, strict=True):
            tensor |= {"shape": [len(rows)], "data": rows[name].tolist()}
        assert server.post(f"/v2/models/{model}/infer", inputs=tensors)["outputs"][1]["data"] == wanted
        assert server.metric("flowgauge_rows_total", model=model) == 4 * len(rows)
    (tmp_path / "a.txt").write_text("\n".join(ROWS["text"]))
    client, texts = flowgauge.Client(server.url, KEY, model="questions"), ROWS["text"].tolist()
    wanted = pytest.approx(server.post("/log_prob", inputs=texts, model="questions")["score"], abs=1e-3)
    assert [client.log_prob(rows)["score"].tolist() for rows in (texts, tmp_path / "a.txt")] == [wanted] * 2


def test_bad_requests_are_named_and_no_vocabulary_is_described(server):
    errors = server.post("/log_prob", inputs=["my card", 7], model="questions", row_errors=True)["errors"]
    assert errors == [None, "text 2 (inputs[1]): 7 is not a string"]
    for path, fields in (("/sample", {}), ("/encode", {"inputs": ["card"]}), ("/decode", {"inputs": [[1]]})):
        assert server.client.post(path, json=fields | {"model": "questions"}).status_code == 400
    assert "mortgage" not in json.dumps(server.client.get("/models").json()) + server.log()


def test_the_page_marks_the_words_of_a_flagged_text(page, server):
    texts = [ROWS["text"][0], f"😀 {STRANGE}", MARKUP]
    visit(page, "questions")
    page.get_by_label("Texts, one on each line").fill("\n".join(texts))
    page.get_by_role("button", name="Score").click()
    expect(page.locator(".judged .words")).to_have_text(texts)
    reply = server.post("/explain", inputs=texts, model="questions")
    for name in FIGURES:
        assert shown(page, f".judged .{name}") == pytest.approx(reply[name], rel=1e-3, abs=1e-4)
    marks = [page.locator(".judged li").nth(at).locator("mark").all_inner_texts() for at in (0, 1)]
    assert marks[0] == []
    assert reply["reasons"][1][0]["value"] in marks[1]


def test_the_page_takes_a_row_with_other_columns(page):
    visit(page, "tickets")
    page.get_by_label("text").fill('my "new" card, pin\nchip limit')
    page.get_by_label("topic").fill("cards")
    page.get_by_label("amount").fill("5000")
    page.get_by_role("button", name="Score").click()
    settle(page)
    expect(page.locator(".judged .cell").first).to_contain_text("amount is 5000, expected")
