import pickle

import pandas as pd

from bayesmix.core.summary import Summary, count_of, listing


def test_a_summary_is_text_whose_html_escapes_the_users_words():
    summary = Summary("<i>Title", "<script>", pd.DataFrame({"<b>": [1234.56]}, index=["<u>"]), "")
    assert "1234.6" in summary and repr(summary) == summary
    html = pickle.loads(pickle.dumps(summary))._repr_html_()
    assert all(f"<{tag}>" not in html and f"&lt;{tag}&gt;" in html for tag in ("i", "script", "b", "u"))


def test_counts_and_lists_read_well():
    assert [count_of(1, "row"), count_of(1200, "row"), count_of(2, "class")] == [
        "1 row",
        "1,200 rows",
        "2 classes",
    ]
    assert listing(range(5), 2) == "0, 1 and 3 more"
