"""Delimited text and its encodings."""

import io

import pytest

import fastmnl


@pytest.mark.parametrize(
    "text",
    [
        'item,"revenue\n(EUR)",weight\na,12,1\n',
        '"","item","revenue","weight"\n"1","a",12,1\n',
        "item,revenue,weight\na,\uff11\uff12,1\n",
    ],
)
def test_multiline_header_index_column_and_full_width_digits_are_read(text):
    best = fastmnl.optimize(io.BytesIO(text.encode()))
    assert (best.names, best.revenue) == (["a"], 6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Crème brûlée", "€5 mug", "“Big” mug", "Kid\u2019s tea", "ÉTÉ ÇÀ"])
@pytest.mark.parametrize("ascii_row_count", [0, 30_000])
def test_non_ascii_name_is_decoded(encoding, name, ascii_row_count):
    text = "item,revenue\n" + "".join(f"item{index},1\n" for index in range(ascii_row_count)) + f"{name},3\n"
    assert fastmnl.read_catalog(io.BytesIO(text.encode(encoding))).names[-1] == name


def test_explicit_encoding_overrides_detection():
    content = "item,revenue\nЩи,3\n".encode("cp1251")
    assert fastmnl.read_catalog(io.BytesIO(content), encoding="cp1251").names == ["Щи"]
    for encoding, message in [("utf-8", "text in utf-8"), ("utf-9", "not a known encoding")]:
        with pytest.raises(fastmnl.InputError, match=message):
            fastmnl.read_catalog(io.BytesIO(content), encoding=encoding)


def test_invalid_byte_after_the_sample_is_rejected():
    content = "".join(f"é{index},1\n" for index in range(50_000)).encode() + "è,1\n".encode("cp1252")
    with pytest.raises(fastmnl.TableError, match="specify another encoding"):
        fastmnl.read_catalog(io.BytesIO(b"item,revenue\n" + content))
