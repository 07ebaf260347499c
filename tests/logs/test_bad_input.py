"""What cannot be read is refused with its place and cause, or skipped on request."""

import csv
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctr_dask.errors import InputError
from ctr_dask.logs.pieces import BadRow, write_bad_rows
from ctr_dask.logs.text.records import MAX_COLUMNS, MAX_LINE

TOP = b"label,n,site\n" + b"0,1,a\n\n1,2.5,b\r\n" * 50
BAD_ROWS = [
    (b"1,2", "expected 3 cells, found 2"),
    (b"1,2,a,b", "expected 3 cells, found 4"),
    (b"2,2,a", "column 'label' holds '2'; expected a label"),
    (b"-1,2,a", "column 'label' holds '-1'"),
    (b",2,a", "column 'label' is empty"),
    (b"1,many,a", "column 'n' holds 'many'.*columns.categories=n"),
    (b"1,inf,a", "column 'n' holds 'inf'"),
    (b"1,2,caf\xe9", "not UTF-8.*input.encoding"),
    (b'1,2,"a', "quote.*input.quotes=false"),
]


@pytest.mark.parametrize(("row", "cause"), BAD_ROWS)
@pytest.mark.parametrize(
    ("name", "blocksize"), [("log.csv", 200), ("log.csv", 10**6), ("log.csv.gz", 200)]
)
def test_a_bad_row(row, cause, name, blocksize, read, write, short_sample):
    path = write(TOP + row + b"\n" + b"0,3,c\n" * 50, name)
    with pytest.raises(InputError, match=f"{name}, line 152: .*{cause}"):
        read(path, blocksize=blocksize)
    got = read(path, blocksize=blocksize, bad_rows="skip")
    assert got.columns["n"] == [1, 2.5] * 50 + [3] * 50
    assert [(bad.line, bad.text) for bad in got.skipped] == [(152, row.decode(errors="replace"))]
    assert len(read(path, blocksize=blocksize, rows=100).table) == 100


def test_lines_are_counted_inside_quotes(read, write):
    with pytest.raises(InputError, match="line 5: column 'label'"):
        read(write('label,text\n1,"a\nb"\n0,c\nx,d\n'))


def test_quotes_as_ordinary_text(read, write):
    assert read(write('label\tq\n1\t"a\n0\tb"\n'), quotes=False).columns["q"] == ['"a', 'b"']


def test_a_bad_row_in_parquet(read, tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(pa.table({"label": [0, 1] * 20 + [None], "n": [0.5] * 41}), path, 7)
    with pytest.raises(InputError, match="row 41: column 'label' is empty"):
        read(path, blocksize=200)
    assert [row.line for row in read(path, blocksize=200, bad_rows="skip").skipped] == [41]


@pytest.mark.parametrize("last", ["1", "1\t68fd", "1\t68fd1e64\t", "1\t68fd1e64\t80e2"])
def test_a_cut_off_file_is_not_taken_for_a_stripped_one(last, read, write):
    text = "label\ta\tb\n" + "0\t68fd1e64\t80e26c9b\n1\tfb936136\n" * 10
    assert len(read(write(text + "1\t68fd1e64")).table) == 21
    with pytest.raises(InputError, match=r"line 22: .*cut off"):
        read(write(text + last))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n\n", {}, "is empty"),
        ("label,n\n", {}, "has no rows"),
        ("1 2 a\n0 3 b\n", {}, "input.separator"),
        ("a,b,n\n0,1,5\n1,0,6\n", {}, "could be 'a', 'b'. Use label=NAME"),
        ("label,n\nview,1\nbuy,2\n", {}, "columns.positive"),
        ("label,n\n0,1\n1,2\n", {"label": "nope"}, "no column 'nope'"),
        ("label,n\n0,1\n1,2\n", {"numbers": "n", "ids": "n"}, "both number and id"),
        ("label,n\n0,1\n1,2\n", {"names": ["a"]}, "has 2 columns"),
        ("label,n,n\n0,1,1\n", {}, "several columns named 'n'"),
        ("label,n,w\n0,1,-1\n", {"weight": "w"}, "a weight of 0 or more"),
        ("label;n\n0;1,234\n1;12\n", {}, "input.thousands"),
        ("label;n\n0;1.234\n1;12\n0;2.500\n0;7.125\n", {}, "input.thousands"),
        ("label;n;m\n0;1.234,5;0.125\n1;12;0.250\n", {}, "input.thousands"),
        ("label,day\n0,01/02/2026\n1,03/02/2026\n", {}, "columns.time_format"),
        ("label,n\n0,1\n".encode("utf-16"), {}, "input.encoding"),
    ],
)
def test_refusals_name_the_remedy(text, options, message, read, write):
    with pytest.raises(InputError, match=message):
        read(write(text), **options)


def test_settings_settle_how_numbers_are_written(read, write):
    path = write("label;n\n0;1,234\n1;12\n")
    assert read(path, thousands=",").columns["n"] == [1234, 12]
    assert read(path, decimal=",").columns["n"] == [1.234, 12]


@pytest.mark.parametrize("large", ["1,234.5", "$1,234.50", "1.234,5", "1\xa0234,5", "1'234.5"])
def test_a_number_with_both_marks_needs_no_setting(read, write, large):
    small = "7,25" if large.endswith(",5") else "7.25"
    assert read(write(f"label;n\n0;{small}\n1;{large}\n")).columns["n"] == [7.25, 1234.5]


def test_limits(read, write, short_sample):
    with pytest.raises(InputError, match="the limit is 10,000"):
        read(write("1," * MAX_COLUMNS + "1\n"))
    long = b"1,2," + b"x" * 3 * MAX_LINE + b"\n"
    for text, line in ((long, 1), (TOP + long, 152)):
        for name in ("log.csv", "log.csv.zst"):
            with pytest.raises(InputError, match=f"line {line} is longer than the limit"):
                read(write(text, name), blocksize=2**20)
    cell = "x" * (MAX_LINE - 100)
    assert read(write(TOP + f"1,2,{cell}\n".encode())).columns["site"][-1] == cell


def test_missing_and_damaged_files(read, tmp_path):
    with pytest.raises(InputError, match=r"nope\.csv: no such file"):
        read(tmp_path / "nope.csv")
    with pytest.raises(InputError, match="no files found"):
        read(tmp_path / "*.csv")
    for name, content in (("a.gz", gzip.compress(TOP)[:-12]), ("a.parquet", b"PAR1" + TOP)):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name}: cannot be read"):
            read(tmp_path / name)


def test_the_side_file_holds_no_formula(tmp_path):
    write_bad_rows(tmp_path / "bad.csv", [BadRow("log.csv", 3, "why", '=1+1,"a"')])
    with open(tmp_path / "bad.csv", newline="") as stream:
        assert list(csv.reader(stream))[1] == ["log.csv", "3", "why", '\'=1+1,"a"']


def test_a_repeated_header_is_a_bad_row(read, write):
    got = read(write("label,n,site\n0,1,a\n1,2,b\n" * 2), numbers=["n"], bad_rows="skip")
    assert [row.line for row in got.skipped] == [4]
    assert got.columns["n"] == [1, 2, 1, 2]
