from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from deflou import InputError
from deflou.io.mixing_table import read_mixing

TABLES = [
    b"1,0.5\n2,-1.5e-2\n",
    b"\xef\xbb\xbfa,b\r\n1,0.5\r\n2,-0.015\r\n,\r\n",
    b"sep=;\nGHz;a;b;\n90;1;0,5;\n150;2;-0,015;\n",
    "band\ta\tb\nrouge \xe9\t1\t50%\nvert\t2\t\N{MINUS SIGN}1.5E-02\n".encode("utf-16"),
    b"a,,b,frequency\n1,,0.5,90\n2,,-0.015,150",
    b',a,b\n"x, y",1,"0,5"\nz, 2, -0.015',
    b"Bleed-through, 3 May 2024\n\nEmission (nm),a,b\n510,1,0.5\n540,2,-0.015\nMeasured on beads\n",
    b"filter,a,b\nnm,-,[1]\nred,1,0.5\ngreen,2,-0.015\nTotal,3,0.485\n",
    b"# from 2 controls\nfilter,a,b,remark\n525/50,1,0.5,new\n595/40,2,-0.015,\n",
]


@pytest.mark.parametrize("table", TABLES)
def test_a_mixing_table_is_read_as_spreadsheets_save_it(table, tmp_path):
    (tmp_path / "a.csv").write_bytes(table)
    matrix, names, _ = read_mixing(tmp_path / "a.csv")
    assert_allclose(matrix, [[1, 0.5], [2, -0.015]])
    assert names in (["a", "b"], ["component 0", "component 1"])


@pytest.mark.parametrize(
    "table", ["", "a,b\n", "a,b\n1,\n2,3", "a,a\n1,2", 'a,b\n"1,000",2', "a,b\n1,x\n2,3"]
)
def test_a_doubtful_table_is_refused(table, tmp_path):
    (tmp_path / "a.csv").write_text(table)
    with pytest.raises(InputError):
        read_mixing(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["Channelrhodopsin", "Band 3 protein", "Nu-7", "EmissionDye"])
def test_a_component_may_have_any_name(name):
    Path("a.csv").write_text(f"filter,{name},YFP\n510,0.8,0.1\n540,0.2,0.9\n")
    matrix, names, notes = read_mixing(Path("a.csv"))
    assert_allclose(matrix, [[0.8, 0.1], [0.2, 0.9]])
    assert names == [name, "YFP"] and "no components: filter" in notes[0]


def test_a_column_that_may_hold_labels_is_asked_about():
    Path("a.csv").write_text("PMT,a,b\n1,0.8,0.1\n2,0.2,0.5\n3,0,0.4\n")
    with pytest.raises(InputError, match=r"a\.csv: the column PMT .*--component"):
        read_mixing(Path("a.csv"))
    assert_allclose(
        read_mixing(Path("a.csv"), ["B", "a"]).matrix, [[0.1, 0.8], [0.5, 0.2], [0.4, 0]]
    )
