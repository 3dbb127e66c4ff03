import re

import numpy as np

from repair_racing.reporting.figures import create_axes_grid, encode_figure
from repair_racing.reporting.html_report import Section, Table, write_page


def test_page_is_self_contained_and_escapes_text(tmp_path):
    name = r"<script>alert(1)</script> $\nonsense$"
    figure, (axes,) = create_axes_grid(1)
    axes.plot([0, 1], label=name)
    strip = [(name, np.zeros((120, 160, 3), np.uint8))]
    section = Section(name, name, Table([name], [[name]]), [encode_figure(figure)], [strip])
    write_page(tmp_path / "page.html", name, summary=name, sections=[section])

    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert [source[:11] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/"] * 2


def test_table_aligns_names_left_and_numbers_right():
    assert str(Table(["type", "m"], [["fog", "0.25"]])) == "type     m\nfog   0.25"
