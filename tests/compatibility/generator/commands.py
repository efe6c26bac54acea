"""The `loglip tune` commands whose default study names and stores are fixtures."""

import shlex

SIMULATOR = """#!/bin/sh
# Prints a quadratic loss. Trial $BLOCKED_TRIAL blocks, so that tune can be interrupted at a known trial.
if [ "${2:-none}" = "${BLOCKED_TRIAL:-}" ]; then touch "$BLOCKED_FILE"; sleep 60; fi
awk "BEGIN { print ($1 - 0.3) ^ 2 }"
"""
TOML = """command = "sh simulate.sh {x}"
direction = "minimize"
budget = 1

[space]
x = { float = [0, 1] }
"""
FULL_TOML = """command = ["sh", "-c", "cat case.in - > out.txt; echo {ad!q} {n} >&2"]
maximize = true
budget = 1
seed = 12
log = false
stdin = '''
größe {rate:.3e}
{solver}
'''
input = { "case.in" = "case.template" }
output = ["out.txt", "stderr"]
pattern = ['a = (?P<a>\\S+)', 'b = (?P<b>\\S+)']
score = "a / b"
fail-on = ["diverged", "NaN"]
algorithm = { name = "guided", window = 500, share_seeds = false }

[space]
x = { float = [0.1, 0.7], step = 0.2 }
rate = { float = [1e-5, 0.1], log = true }
n = { int = [-4, 11], step = 3 }
solver = { choice = ["cg", 1, 1.0, true, false, 0, ""] }
ad = { tree = { sport = ["tennis", "golf"], home = { light = ["lamp"], seat = ["sofa", 7] } } }

[start]
x = 0.3
rate = 0.001
n = 5
solver = true
ad = "lamp"

[env]
THREADS = 1
RATE = "{rate}"
"""
TEMPLATE = "a = {x}\nb = 2\n"
EARLIER_CSV = "x,reward\n0.1,0.04\n0.5,0.04\n0.5,0.04\n0.9,0.36\n1.0,failed\n"


def encode_text(text, encoding="utf-8", newline="\n"):
    """Return the bytes of a file as Latin-1 characters, which JSON can hold."""
    return text.replace("\n", newline).encode(encoding).decode("latin-1")


def define_command(line, files=None):
    files = files or {}
    simulator = {"simulate.sh": SIMULATOR} if any("simulate.sh" in text for text in (line, *files.values())) else {}
    return {"arguments": shlex.split(line), "files": files | simulator}


def define_flags(flags="", program="echo {x}", space="--float x=0:1", files=None):
    return define_command(f"{space} --minimize --budget 1 {flags} -- {program}", files)


def define_toml(text, path="study.toml", flags="", **encoding):
    return define_command(f"{path} {flags}", {path: encode_text(text, **encoding), "case.template": TEMPLATE})


def define_options(options):
    return define_toml(f"algorithm = {{ {options} }}\n{TOML}")


def define_space(space):
    return define_flags(space=f"--float x=0:1 {space}")


NAMED_COMMANDS = {
    "minimal": define_flags(),
    "flags-outside-the-name": define_flags("--workers 2 --timeout 5m --max-output 1M --keep none --max-failures 3"),
    "earlier": define_flags("--earlier old.csv", files={"old.csv": EARLIER_CSV}),
    "maximize": define_command("--float x=0:1 --maximize --budget 1 -- echo {x}"),
    "seed": define_flags("--seed 18446744073709551615"),
    "no-log": define_flags("--no-log"),
    "start": define_flags("--start x=1,n=2,solver=cg", space="--float x=0:1 --int n=1:9 --choice solver=cg,gmres"),
    "interpreter": define_flags(program="sh simulate.sh {x:.3f}"),
    "executable": define_flags(program="./simulate.sh {x}"),
    "long-stem": define_flags(program=f"sh {'a_b.' * 15}sh {{x}}", files={f"{'a_b.' * 15}sh": SIMULATOR}),
    "quotes": define_flags(program="""sh -c 'echo "{x}" # it'"'"'s \\ größe 😀'"""),
    "env": define_flags("--env X={x} --env A=1", "printenv X"),
    "env-reordered": define_flags("--env A=1 --env X={x}", "printenv X"),
    "stdin": define_flags("--stdin {x}", "cat"),
    "stdin-file": define_flags("--stdin-file deck", "cat", files={"deck": "title\n{x}\n"}),
    "stdin-file-crlf": define_flags("--stdin-file deck", "cat", files={"deck": "title\r\n{x}\r\n"}),
    "input": define_flags("--input case.in", "cat case.in", files={"case.in": "title\n{x}\n"}),
    "input-crlf": define_flags("--input case.in", "cat case.in", files={"case.in": "title\r\n{x}\r\n"}),
    "input-latin-1": define_flags("--input case.in=deck", "cat case.in", files={"deck": "20 °C\n{x}\n"}),
    "output": define_flags("--output out.txt", "sh -c 'echo {x} > out.txt'"),
    "pattern": define_flags(r"--pattern 'loss = (\S+)'", "echo loss = {x}"),
    "score": define_flags("--score loss", """echo '{"loss": {x}}'"""),
    "fail-on": define_flags("--fail-on diverged --fail-on NaN"),
    "floats": define_space("--float a=1e-5:0.1:log --float b=0.1:0.7:0.2 --float c=-2.5:0 --float d=2:2"),
    "float-formats": define_space(
        "--float a=1e-7:1e16 --float b=-1e100:1e15 --float c=0.30000000000000004:123456789.12345679 --float d=-0.0:1e22"
    ),
    "ints": define_space("--int a=1:64 --int b=1:4096:log --int c=-4:11:3 --int d=0:1000000000000"),
    "choices": define_space("--choice a=cg,gmres --choice b=0,1,2 --choice c=0.5,1e-05,2.0 --choice d=true,false"),
    "choice-text": define_space(
        shlex.join(["--choice", 'a=größe,日本,😀,it\'s,"q",a\\b,two  spaces,t\tb,\x7f,a\xa0b'])
    ),
    "parameter-order": define_flags(space="--int z=1:9 --float x=0:1"),
    "parameter-order-reversed": define_flags(space="--float x=0:1 --int z=1:9"),
    **{
        name: define_flags(f"--algorithm {name}")
        for name in ("guided", "logli", "logli-paper", "hoo", "zooming", "ablin", "ucb1")
    },
    "guided-window": define_options("window = 500"),
    "guided-share-seeds": define_options("share_seeds = false"),
    "logli-options": define_options('name = "logli", window = 50'),
    "logli-paper-options": define_options(
        'name = "logli-paper", lipschitz = 2, noise = 0.1, delta = 0.05, pulls = 4, slack = 1.5'
    ),
    "hoo-options": define_options('name = "hoo", lipschitz = 2, noise = 1e-5'),
    "hoo-explicit-defaults": define_options('name = "hoo", lipschitz = 1, noise = 1'),
    "zooming-options": define_options('name = "zooming", lipschitz = 0.5, noise = 3'),
    "ablin-options": define_options('name = "ablin", zooming_dimension = 1, pulls = 2, slack = 3, edges = [0.5, 0.25]'),
    "ucb1-options": define_options('name = "ucb1", noise = 0.25, points = 5'),
    "toml": define_toml(TOML),
    "toml-stem": define_toml(TOML, "my_wing.v2.toml"),
    "toml-overridden": define_toml(TOML, flags="--seed 3 --int n=1:4 -- echo {x}"),
    "toml-every-key": define_toml(FULL_TOML),
    "toml-every-key-crlf": define_toml(FULL_TOML, newline="\r\n"),
    "toml-every-key-utf-16": define_toml(FULL_TOML, encoding="utf-16", newline="\r\n"),
}

_FLAGS = "--float x=0:1 --minimize --budget 10"
INTERRUPTED_COMMANDS = {
    "flags": define_command(f"{_FLAGS} -- sh simulate.sh {{x}} {{trial}}"),
    "earlier": define_command(
        f"{_FLAGS} --earlier old.csv -- sh simulate.sh {{x}} {{trial}}", {"old.csv": EARLIER_CSV}
    ),
    "toml": define_toml(TOML.replace("{x}", "{x} {trial}").replace("= 1\n", "= 10\n") + "\n[start]\nx = 0.9\n"),
}
