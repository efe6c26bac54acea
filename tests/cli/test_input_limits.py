"""Files and numbers past a limit are rejected with a message that names the limit."""

import subprocess
from pathlib import Path

import pytest

import loglip
from tests.cli.conftest import LOGLIP

STUDY = "--float x=0:1 --maximize"
HUGE_INTEGER = "1" + "0" * 5000


def create_sparse_file(path):
    with Path(path).open("wb") as file:
        file.truncate(3 * 2**30)


@pytest.mark.external
@pytest.mark.parametrize("path", ["big.toml", "/dev/zero"])
@pytest.mark.parametrize(
    ("command", "limit"),
    [
        (f"create a {STUDY} --earlier @", 128 * 2**20),
        ("create a @", 16 * 2**20),
        (f"tune {STUDY} --stdin-file @ -- cat", 256 * 2**20),
        (f"tune {STUDY} --input in=@ -- cat in", 256 * 2**20),
        ("import a @", 64 * 2**20),
    ],
)
def test_huge_file_is_rejected_within_2_gb_of_memory(cli, command, limit, path):
    create_sparse_file("big.toml")
    limited = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", *LOGLIP, *command.replace("@", path).split()]
    result = subprocess.run(limited, capture_output=True, text=True)
    assert (result.returncode, f"{limit:,}" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("option", ["token_file", "ca"])
def test_huge_credential_file_is_rejected(tmp_path, server, option):
    create_sparse_file(tmp_path / "big")
    with pytest.raises(loglip.LimitExceeded, match="16,777,216"):
        loglip.connect(server.address, **{option: tmp_path / "big"})


def test_server_rejects_an_endless_certificate_file(cli):
    assert "16,777,216" in cli("serve --tls-cert /dev/zero --tls-key /dev/zero", code=2).stderr


@pytest.mark.parametrize(
    ("row", "row_count", "message"),
    [("\n", 1_100_001, "lines.*1,100,000"), (",", 2**20 + 1, "line.*1,048,576")],
)
def test_csv_with_too_many_or_too_long_lines_is_rejected(tmp_path, row, row_count, message):
    (tmp_path / "old.csv").write_text("x,reward\n0,1\n" + row * row_count)
    with pytest.raises(loglip.LimitExceeded, match=message):
        loglip.read_csv(tmp_path / "old.csv", {"x": loglip.Float(0, 1)})


@pytest.mark.parametrize(
    "command",
    [
        f"create b {STUDY} --budget @",
        f"create b {STUDY} --seed @",
        f"create b {STUDY} --int n=1:@",
        f"create b {STUDY} --start x=@",
        f"tune {STUDY} --timeout @ -- echo {{x}}",
        "extend a @",
    ],
)
def test_huge_integer_in_a_flag_is_rejected(cli, command):
    cli(f"create a {STUDY} --budget 1")
    assert "1e5000" in cli(command.replace("@", HUGE_INTEGER), code=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        pytest.param(f"budget = {HUGE_INTEGER}", "limit is 1,000,000,000,000,000", id="decimal"),
        pytest.param(f'budget = "{HUGE_INTEGER}"', "limit is 1,000,000,000,000,000", id="quoted"),
        pytest.param("start = " + "[" * 5000 + "]" * 5000, "too deep", id="nested"),
        *(
            pytest.param(line.replace("@", "0x" + HUGE_INTEGER), "1e6021", id=line)
            for line in ("budget = @", "timeout = @", "env.A = @", "name = @", "space.c.choice = [@]", "algorithm = @")
        ),
    ],
)
def test_huge_value_in_a_toml_file_is_rejected(cli, line, message):
    Path("study.toml").write_text(line)
    assert message in cli(f"create a study.toml {STUDY}", code=2).stderr
