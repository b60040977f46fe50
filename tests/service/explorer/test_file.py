"""Score a file: the page sends the bytes, and the service reads them."""

import numpy as np
import pytest

from tests.service.explorer.browsing import (
    check_file,
    check_verdict,
    drop,
    expect,
    settle,
    shown,
    typed_row,
    visit,
)
from tests.tables import mixed_rows


def test_files_as_people_save_them_give_the_clean_files_result(page, server):
    visit(page, "mixed")
    frame = mixed_rows(25, seed=3).round(3).assign(note='two\nlines; "quoted", 日本語のメモ')
    frame.loc[2, "bytes"], frame.loc[4, "load"] = 1_234_567, np.nan
    clean, german = frame.to_csv(index=False), frame.to_csv(index=False, sep=";", decimal=",")
    for content in (
        clean,
        clean.encode("shift_jis"),
        "Requests in March\n" + clean,
        frame.to_csv(index=False, na_rep=r"\N"),
        frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(sep="\t", na_rep="N/A").encode("utf-16"),
        "\ufeff" + german.replace("\n", "\r\n") + "\r\n",
    ):
        assert "rows flagged" in drop(page, content)
        check_file(page, server, "mixed:1", frame)
    expect(page.locator(".results .reasons")).to_have_count(10)
    for count in (20, 25):
        page.get_by_role("button", name="Show more").click()
        expect(page.locator(".results > li")).to_have_count(count)
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()

    page.get_by_role("button", name="Row 3", exact=True).click()
    settle(page)
    assert typed_row(page)[0] == 1_234_567
    listed = page.locator(".results > li", has=page.get_by_role("button", name="Row 3", exact=True))
    assert shown(listed, ".score") == pytest.approx(check_verdict(page, server, "mixed")["score"], rel=1e-4)


def test_a_refused_file_gets_the_cause_and_no_earlier_results(page):
    visit(page, "mixed")
    header, row = "bytes,service,seconds,load,fee,secure\n", "1,http,6,50,0,true\n"
    assert "of 1 row flagged" in drop(page, header + row)
    for content, cause in {
        header: "the file has no data rows",
        header.replace("seconds", "secs") + row: "'seconds' is absent",
        header + row * 10_001 + row.replace("true", "perhaps"): "10002, column 'secure'",
    }.items():
        assert cause in drop(page, content)
        expect(page.locator(".results li")).to_have_count(0)


def test_a_file_can_be_dragged_onto_a_model_without_column_names(page):
    visit(page, "one")
    dragged = page.evaluate_handle("""() => {
        const dragged = new DataTransfer();
        dragged.items.add(new File(["value\\n0.25\\n-0.5"], "dragged.csv"));
        return dragged;
    }""")
    page.locator("#file .drop").dispatch_event("drop", {"dataTransfer": dragged})
    expect(page.locator("#file [role=status]")).to_contain_text("0 of 2 rows flagged in dragged.csv")
