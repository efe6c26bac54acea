"""TOML study files, as people and Windows editors save them."""

import json
from pathlib import Path

import pytest

import loglip
from loglip_cli.config import load_config

TOML = '''
direction = "minimize"  # café
budget = 2
timeout = "1.5m"
command = "./sim {n} '{kind}'"
stdin = """
n = {n}
"""
algorithm = { name = "logli", window = 500 }
[space]
n = { int = [1, 9], step = 2 }
kind = { tree = { hot = ["café", "tea"] } }
[start]
n = 3
kind = "café"
'''


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_toml_encoding_and_line_endings_do_not_change_the_config(tmp_path, encoding, line_ending):
    (tmp_path / "study.toml").write_bytes(TOML.replace("\n", line_ending).encode(encoding))
    config = load_config(tmp_path / "study.toml", {})
    assert (config["stdin"], config["timeout"], config["algorithm"]) == (
        "n = {n}\n",
        90,
        loglip.LogLi(window=500),
    )
    assert (config["start"], config["space"]["n"]) == ({"n": 3, "kind": "café"}, loglip.Int(1, 9, step=2))


def test_command_is_split_at_unquoted_no_break_spaces(tmp_path):
    (tmp_path / "study.toml").write_text(TOML.replace("{n} '{kind}'", "-n\xa0{n} '#\xa0' #"), "utf-8")
    assert load_config(tmp_path / "study.toml", {})["command"] == ["./sim", "-n", "{n}", "#\xa0", "#"]


@pytest.mark.parametrize(
    ("command", "expected_arguments"),
    [(r'sh -c "a \"b\" | c"', ["sh", "-c", 'a "b" | c']), ("a --if='b > c' '|'", ["a", "--if=b > c", "|"])],
)
def test_quoted_shell_operator_is_an_argument(tmp_path, command, expected_arguments):
    (tmp_path / "study.toml").write_text(TOML.replace("\"./sim {n} '{kind}'\"", json.dumps(command)), "utf-8")
    assert load_config(tmp_path / "study.toml", {})["command"] == expected_arguments


def test_direction_accepts_the_flag_name_as_a_key(tmp_path):
    (tmp_path / "study.toml").write_text(TOML.replace('direction = "minimize"', "minimize = true"), "utf-8")
    assert load_config(tmp_path / "study.toml", {})["direction"] == "minimize"
    assert load_config(tmp_path / "study.toml", {"maximize": True, "minimize": False})["direction"] == "maximize"


def test_paths_are_relative_to_the_file_and_flags_override_it(cli):
    cli.script("model/sim", "cat data")
    Path("model/data").write_text("8")
    Path("model/study.toml").write_text(TOML, "utf-8")
    best = cli.json("tune model/study.toml --budget 1 --start n=5")
    assert (best["params"], best["mean"]) == ({"n": 5, "kind": "café"}, 8)
    assert cli.json("status study")["budget"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budget", "budgte", "did you mean 'budget'"),
        ("= 2\n", "= two\n", "line 3"),
        ("= 2\n", "=\xa02\n", "no-break space"),
        ("step = 2", "stride = 2", "space: n: expected"),
        ("[start]", "workers = 2\n[start]", "must precede the first [table]"),
        ("'{kind}'", "| tail", "no shell reads '|'"),
        ("budget = 2", r'pattern = "\S+"', "single quotes"),
        ('"minimize"', "\u201cminimize\u201d", "typographic quotes"),
        ("window", "windows", "no option 'windows'"),
    ],
)
def test_toml_error_names_its_cause(cli, old, new, message):
    Path("study.toml").write_text(TOML.replace(old, new), "utf-8")
    assert message in cli("tune study.toml", code=2).stderr
