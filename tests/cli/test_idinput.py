import pytest
from support import FIXTURES, run

from ggufvocab.cli.commands.decode import parse_ids
from ggufvocab.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "1 20 300",
        "1,20,300,",
        "1;\t20\t300\r\n",
        "1,\r\n20,\r\n300\r\n",
        "[1, 20,\n 300]",
        "[tensor(1), tensor(20), tensor(300)]",
        "[1, 20, 300]",
        "(1, 20, 300)",
        "[1., 20.0, 300]",
        '```json\r\n{"ids": [1, 20, 300]}\r\n```',
        '["1", "20", "300"]',
        "[  1  20\n 300]",
        "array([  1,  20, 300], dtype=int32)",
        "tensor([[  1,  20, 300]], device='cuda:0', dtype=torch.int32)",
        "[np.int32(1), np.int32(20), np.int32(300)]",
        '{"ids": [1, 20, 300], "pieces": ["7", "[8]", "9"]}',
        '{\n "input_ids": [1, 20, 300],\n "attention_mask": [1, 1, 1]\n}\n',
        "{'input_ids': tensor([[1, 20, 300]]), 'attention_mask': tensor([[1, 1, 1]])}",
        '{"tokens": [1, 20, 300]}',
    ],
)
def test_one_row(text):
    assert parse_ids(text) == [[1, 20, 300]]


@pytest.mark.parametrize(
    "text",
    [
        "[[1, 2], [], [3]]",
        "[1, 2]\n[]\n[3]",
        "(1, 2)\n()\n(3,)",
        "{'input_ids': [1, 2]}\n{'input_ids': [], 'attention_mask': []}\n{'input_ids': [3]}",
        '{"ids": [1, 2]}\n{"ids": []}\n{"ids": [3]}',
        '{"ids": [[1, 2], [], [3]]}',
    ],
)
def test_several_rows(text):
    assert parse_ids(text) == [[1, 2], [], [3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 two", '"two" is not a token id'),
        ('7,"[1, 2]"\n8,"[3]"', "7 stands outside the lists"),
        ("[[1, 2], [3, 4", "3 stands outside the lists"),
        ("1.5", '"1.5" is not'),
        ("1.000", '"1.000" is not'),
        ("1-3", '"1-3" is not'),
        ("9" * 5000, "is not a token id"),
        ("[1, 2, ..., 9]", "shortened"),
        ('{"ids": [1, 2', "not valid JSON"),
        ('{"ids": [true]}', '"true" is not'),
        ('{"text": "1"}', "no list named"),
    ],
)
def test_nothing_is_guessed(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_ids(text)


@pytest.mark.parametrize(
    "table",
    [
        "0,1,2\n308,261,300\n",
        "7,308\r8,261\r",
        ",0\n0,1\n1,75\n2,108\n",
        "0,1\r\n1,75\r\n2,108\r\n3,9\r\n4,9\r\n",
        "0;1;75\n1;1;108\n",
        "\t0\t1\n0\t1\t75\n1\t1\t108\n2\t1\t9\n",
        '"1",75\n"2",108\n"3",9\n',
        "0      1\n1     75\n2    108\n",
    ],
)
def test_a_table_is_refused(table):
    result = run("decode", FIXTURES / "spm.gguf", input=table)
    assert (result.exit_code, result.stdout) == (2, "") and "give --lines" in result.stderr


@pytest.mark.parametrize("form", ["{}", "```csv\r\n{}```\r\n"])
def test_with_lines_every_row_of_a_table_is_ids(form):
    rows = form.format("1,75\r\n2,108\r\n3,36\r\n")  # <s>, </s>, and bytes from id 3 on
    assert run("decode", FIXTURES / "spm.gguf", "--lines", input=rows).stdout == "<s>H\n</s>i\n\0!\n"


@pytest.mark.parametrize("text", ["0\n1\n2\n", "0 1 2\n", "1 75\n1 108\n2 9\n", "[0, 5]\n[1, 6]\n[2, 7]\n", "10\n11\n"])
def test_ids_on_several_lines_that_are_no_table(text):
    assert run("decode", FIXTURES / "spm.gguf", input=text).exit_code == 0
