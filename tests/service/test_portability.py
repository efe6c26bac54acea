"""Everything but `loglip tune` works without the POSIX-only parts of the standard library, as on Windows."""

import subprocess
import sys

from tests.servers import find_free_port

# Third-party packages choose their implementation by platform, so they are imported first.
HIDE_POSIX_API = """
import os, signal, socket, sys
import asyncio, click.testing, grpc.aio, loky, numpy, psutil, rich.progress, subprocess, threadpoolctl

for name in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"):
    sys.modules[name] = None
for module, names in {
    os: "chown fchmod fchown fork getegid geteuid getgid getpgid getsid getuid killpg mkfifo pread register_at_fork "
        "setsid statvfs uname O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK WNOHANG",
    signal: "alarm pthread_sigmask setitimer SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGTSTP",
    socket: "AF_NETLINK AF_UNIX",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.platform = "unknown"
"""

USE_SDK_AND_SUBCOMMANDS = """
import json, pathlib, threading
import loglip, loglip.aio
from loglip_cli import main

def run_subcommand(command_line):
    result = click.testing.CliRunner().invoke(main, command_line.split(), catch_exceptions=False)
    assert result.exit_code == 0, (command_line, result.output)
    return result.stdout

run_subcommand("create s --float x=0:1 --maximize --budget 5 --log")
trial = json.loads(run_subcommand("ask s --json"))
pathlib.Path("earlier.csv").write_text("x,reward\\n0.5,1\\n")
for command_line in [
    f"tell s {trial['id']} 1", "add s earlier.csv", "extend s 1", "status s", "best s", "log s", "list", "report s",
    "export s s.bin", "import copy s.bin", "delete copy --yes", "backup copy.db", "tune --help",
]:
    run_subcommand(command_line)
study = loglip.Study({"x": loglip.Float(0, 1)}, direction="maximize", budget=3)
study.optimize(lambda trial: trial.params["x"])

def call_server_and_stop_it(address):
    try:
        with loglip.connect(address, patience=30) as client:
            print(*client.studies(), file=sys.__stdout__)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)

threading.Thread(target=call_server_and_stop_it, args=[sys.argv[1]]).start()
run_subcommand(f"serve --address {sys.argv[1]}")
"""


def test_sdk_and_subcommands_need_no_posix_api(tmp_path):
    command = [sys.executable, "-c", HIDE_POSIX_API + USE_SDK_AND_SUBCOMMANDS, f"127.0.0.1:{find_free_port()}"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "s\n"), process.stderr
