"""A choice that reaches a shell or another interpreter stays text, or the command is rejected before any run."""

import shlex
from pathlib import Path

import pytest

import loglip
from loglip_cli.programs.program import CompiledProgram, Program
from loglip_core.space import Space
from loglip_core.spec import Spec

CODE = """$(touch x) `touch x` '"; touch x\ntouch x"""


def compile_program(command, choice=CODE, **options):
    space = Space({"c": loglip.Choice(["a", choice]), "x": loglip.Float(-1, 1), "shell": loglip.Choice(["bash"])})
    env = {"PATH": "", **options.pop("env", {})}  # With a PATH of its own, the program need not be installed.
    return CompiledProgram(
        Program(shlex.split(command), env, **options), Spec.from_arguments(space, direction="maximize"), Path()
    )


def wrap_in_shell(script):
    return shlex.join(["bash", "-c", script])


@pytest.mark.parametrize(
    "script",
    [
        *["echo {c}", 'echo "{c}"', "echo '{c}'", 'echo "{c!q}"', "echo '{c!q}'", "echo \\{c!q}", "true # {c!q}"],
        *["echo `echo {c!q}`", "echo $(({c!q}))", "(( {c!q} ))", "echo ${v:-{c!q} }", "echo $'{c!q}'"],
        *['echo "$(echo "{c!q}")"', "echo \"it's\" '{c!q}'", 'echo \\" "{c!q}"', "[[ {c!q} -eq 1 ]]", "let v={c!q}"],
        *["cat <<E\n{c!q}\nE", "cat <<'E'\n{c!q}\nE", "cat <<E\n'\nE\necho '{c!q}'", "# it's\necho '{c!q}'"],
        *[
            "eval echo {c!q}",
            "v={c!q}; eval $v",
            'eval "$(echo {c!q})"',
            "trap {c!q} EXIT",
            "if eval {c!q}; then :; fi",
        ],
        *["sh -c {c!q}", "$SHELL -c {c!q}", "ssh host echo {c!q}", "python -c {c!q}", "echo 1 | xargs sh -c {c!q}"],
        *["echo {c!q} | sh", "echo {c!q} |\n cat | bash -s", "sh <<< {c!q}", "echo {c!q} > f; sh f", ". <(echo {c!q})"],
        "echo {c!q} | tr -d z | sh",
        'echo "$(case a in a) echo "{c!q}";; esac)"',
    ],
)
def test_choice_in_an_unsafe_shell_context_is_rejected(script):
    with pytest.raises(loglip.InvalidInput, match=r"\{c!s\}"):
        compile_program(wrap_in_shell(script))


@pytest.mark.parametrize(
    "command",
    [
        *["bash -c -e 'echo {c}'", "bash -c -- 'echo {c}'", "bash -o pipefail -c 'echo {c}'", "bash -cxo errexit {c}"],
        *["bash --norc +x -lc 'echo {c}'", "/bin/busybox ash -c 'echo {c}'", "{shell} -c 'echo {c}'", "fish -c {c!q}"],
        *["env A=1 timeout 5 nice sh -c -e 'echo {c}'", "docker run image sh -c 'echo {c}'", "env -S 'echo {c}'"],
        *["ssh -p 22 host ./sim {c}", "timeout 5 ssh host sh -c {c!q}", "ssh -o ProxyCommand={c} host true"],
        *["su user -c 'echo {c}'", "flock lock -c 'echo {c}'", "sbatch '--wrap=echo {c}'", "watch echo {c}"],
        *["sh -c 'eval \"$1\"' sh {c}", "make CFLAGS={c}", "python -c 'print(\"{c}\")'", "python3.12 -uc{c}"],
        *["python -W ignore -c 'print({c!q})'", "uv run python -c {c}", "perl -le 'print \"{c}\"'", "node --eval={c}"],
        *["ruby -e 1 -e {c}", "Rscript -e {c}", "awk -v a=1 'BEGIN { print \"{c}\" }'", "sed s/a/{c}/ file"],
        "sqlite3 file \"select '{c}'\"",
    ],
)
def test_choice_in_a_code_argument_is_rejected(command):
    with pytest.raises(loglip.InvalidInput, match=r"\{c!s\}"):
        compile_program(command)


@pytest.mark.parametrize(
    "command",
    [
        "sh",
        "bash -s a",
        "env bash -e -",
        "sh /dev/stdin",
        "sh -c 'cat | sh'",
        "ssh host",
        "python -",
        "bc -l",
        "sbatch",
    ],
)
def test_choice_in_a_script_on_stdin_is_rejected(command):
    with pytest.raises(loglip.InvalidInput, match="the text for stdin"):
        compile_program(command, stdin="echo {c}")


@pytest.mark.parametrize(
    ("command", "path", "first_line"),
    [
        ("sh job", "job", ""),
        ("bash -e {folder}/job", "job", ""),
        ("./job", "job", "#!/usr/bin/env bash"),
        ("./job", "job", "#!/opt/interpreter"),
        ("sh -c ./job", "job", ""),
        ("sh -c '. ./job'", "job", ""),
        ("sh -c 'sh < job'", "job", ""),
        ("awk -f job", "job", ""),
        ("sbatch --wait job", "job", "#!/bin/sh"),
        ("./sim", "settings.sh", ""),
        ("python train.py", "config.py", ""),
    ],
)
def test_choice_in_an_input_file_that_is_a_script_is_rejected(command, path, first_line):
    with pytest.raises(loglip.InvalidInput, match=f"in {path}"):
        compile_program(command, inputs={path: first_line + '\nname="{c}"\n'})


@pytest.mark.parametrize(("command", "name"), [("bash job", "BASH_ENV"), ("sh -c 'eval $V'", "V")])
def test_choice_in_a_variable_that_a_shell_evaluates_is_rejected(command, name):
    with pytest.raises(loglip.InvalidInput, match=f"the variable {name}"):
        compile_program(command, env={name: "{c}"})


def test_quotes_that_no_shell_removes_are_rejected():
    with pytest.raises(loglip.InvalidInput, match="the program would receive"):
        compile_program(wrap_in_shell('./sim "{c!q}"'), "a b")


@pytest.mark.parametrize("command", ["python -c 'print({x} ** 2)'", "sh -c \"awk 'BEGIN { print {x:6.3f}^2 }'\""])
def test_negative_base_of_a_power_is_rejected(command):
    with pytest.raises(loglip.InvalidInput, match=r"write \(\{x\}\)"):
        compile_program(command)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("./sim -c {c} eval {c}", {"env": {"V": "{c}"}, "inputs": {"case.json": '"{c}"'}}),
        ("./sim --mode dc", {"stdin": "{c}"}),
        ("python sim.py -c {c}", {"stdin": "{c}"}),
        ("python -m sim -c {c}", {"stdin": "{c}"}),
        ("python -c 'print(({x}) ** 2)' -c {c}", {"stdin": "{c}"}),
        ("python -c 'print({c!s})'", {}),
        ("python -c 'print(\"{c}\", {c!q})'", {"choice": "a b"}),
        ("python -c 'print(math.{c}({x}))'", {"choice": "sin"}),
        ("awk -v c={c} '{ print c }'", {"stdin": "{c}"}),
        ("ssh host ./sim {c!q}", {}),
        ("make CFLAGS={c}", {"choice": "-O2 -g"}),
        ("sh job {c}", {"stdin": "{c}"}),
        (wrap_in_shell("""./sim "$1" | awk '{ print $1 }' | awk "{ print \\$1 }" """) + " sh {c}", {}),
        (wrap_in_shell('result=$(./sim {c!q}); echo "$result * 2" | bc'), {}),
        (wrap_in_shell("./sim {c!q} | tail -1 | bc; echo {x}^2 {x:9.3f} | bc"), {}),
        (wrap_in_shell('eval "$(conda shell.bash hook)"; python sim.py {c!q}'), {}),
        (wrap_in_shell('ssh host "./sim {c!q}"'), {"choice": "a b"}),
    ],
)
def test_choice_that_stays_text_is_accepted(command, options):
    assert "c" not in compile_program(command, **options).unused_parameters


@pytest.mark.parametrize(
    "script",
    [
        "printf %s {c!q} > $OUT",
        'v={c!q}; printf %s "$v" > $OUT',
        'printf %s "$(printf %s {c!q})" > $OUT',
        "# it's\ncat <<E >/dev/null\n\"\nE\nprintf %s ''{c!q}\"\" > $OUT",
    ],
)
@pytest.mark.parametrize("source", ["argument", "stdin", "file"])
def test_accepted_script_receives_the_choice_unchanged(cli, tmp_path, script, source):
    script += "; echo 1"
    Path("job").write_text(script)
    arguments = {
        "argument": ["--", "sh", "-c", "-e", script],
        "stdin": ["--stdin", script, "--", "sh"],
        "file": ["--input", "job", "--", "sh", "job"],
    }
    cli("tune --maximize --budget 1", "--choice", f"c={CODE}", "--env", f"OUT={tmp_path}/out", *arguments[source])
    assert (tmp_path / "out").read_text() == CODE


def test_run_directory_with_a_space_must_be_quoted(tmp_path, monkeypatch):
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")
    compile_program(wrap_in_shell('ls "{folder}" {folder!q}'))
    with pytest.raises(loglip.InvalidInput, match=r"\{folder!q\}"):
        compile_program(wrap_in_shell("ls {folder}"))
