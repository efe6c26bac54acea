"""Parses the `python` and `sh` blocks of a Markdown page, and runs them in order.

A page's Python blocks share one interpreter; each shell block has its own shell. DOCUMENTED_ADDRESS is replaced by a
free address, where the runner starts a server unless the page does. A comment above a block is a directive:

    <!-- file: NAME -->        write the block to that file, whatever its language
    <!-- server -->            start it, wait for its first line of output, and run it until the next server block
    <!-- external -->          it needs a program that pip does not install, so `make test-all` runs it
    <!-- slow -->              only `make test-docs` runs it
    <!-- not run: REASON -->   skip it
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from tests.servers import find_free_port

DOCUMENTED_ADDRESS = "127.0.0.1:50051"
DOCUMENTED_HTTP_ADDRESS = "127.0.0.1:8080"
FENCE_PATTERN = re.compile(r"((?:^ *<!--.*-->\s*\n)*)^( *)```(\w*)\n((?s:.*?))^\2```$", re.MULTILINE)
DIRECTIVE_PATTERN = re.compile(r"(file|not run): (.+)|(server|external|slow)")
SHELL_COMMAND = ["bash", "-eo", "pipefail", "-c"]
# Reads one JSON [source, filename] pair per line from descriptor argv[1], and acknowledges each on argv[2].
INTERPRETER_SOURCE = """
import json, os, sys
for _line in open(int(sys.argv[1])):
    exec(compile(*json.loads(_line), "exec"))
    os.write(int(sys.argv[2]), b"done")
"""


class CodeBlock(NamedTuple):
    line_number: int
    language: str
    text: str
    directives: dict


def parse_blocks(markdown):
    blocks = []
    for fence in FENCE_PATTERN.finditer(markdown):
        matches = [DIRECTIVE_PATTERN.fullmatch(comment.strip()) for comment in re.findall("<!--(.*?)-->", fence[1])]
        directives = {match[1] or match[3]: match[2] for match in matches if match}
        if "not run" not in directives and ("file" in directives or fence[3] in ("python", "sh")):
            line_number = markdown.count("\n", 0, fence.start(4)) + 1
            blocks.append(CodeBlock(line_number, fence[3], textwrap.dedent(fence[4]), directives))
    return blocks


def exclude_blocks(blocks, directive):
    return [block for block in blocks if directive not in block.directives]


def run_blocks(page, blocks, directory):
    """Run `blocks` in `directory`. A failure raises an AssertionError that names `page` and the line number."""
    with _PageRunner(directory) as runner:
        runner.run_page(page, blocks)


class _PageRunner(contextlib.ExitStack):
    """Owns the processes of one page, and kills them on exit."""

    def __init__(self, directory):
        super().__init__()
        self._directory, self._address = directory, f"127.0.0.1:{find_free_port()}"
        self._http_address = f"127.0.0.1:{find_free_port()}"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self._environment = os.environ | {"PATH": path, "LOGLIP_ADDRESS": self._address, "MPLBACKEND": "agg"}
        self._source_pipe = self._acknowledgement_pipe = self._server = None

    def run_page(self, page, blocks):
        for block in blocks:
            text = block.text.replace(DOCUMENTED_ADDRESS, self._address)
            if text != block.text and self._server is None and "server" not in block.directives:
                assert self._start_server("loglip serve --store provided.db"), "the default server did not start"
            text = text.replace(DOCUMENTED_HTTP_ADDRESS, self._http_address)
            if "file" in block.directives:
                self._write_file(self._directory / block.directives["file"], text)
                continue
            if "server" in block.directives:
                succeeded = self._start_server(text)
            elif block.language == "sh":
                succeeded = self._start_process([*SHELL_COMMAND, text]).wait() == 0
            else:
                succeeded = self._run_python("\n" * (block.line_number - 1) + text, page)
            assert succeeded, f"{page}:{block.line_number} failed:\n{text}"

    def _start_process(self, command, **options):
        options |= {"cwd": self._directory, "env": self._environment, "stdin": subprocess.DEVNULL}
        process = self.enter_context(subprocess.Popen(command, start_new_session=True, **options))
        self.callback(_kill_process_group, process)
        return process

    def _write_file(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        path.chmod(0o755 if text.startswith("#!") else 0o644)

    def _start_server(self, script):
        """Replace the running server. Return False if `script` exits before it prints a line."""
        if self._server:
            _kill_process_group(self._server)
            self._server.stdout.read()  # EOF means that the shell's children have exited too, so the port is free.
        self._server = self._start_process([*SHELL_COMMAND, script], stdout=subprocess.PIPE)
        return bool(self._server.stdout.readline())

    def _run_python(self, source, filename):
        """Return False if the interpreter exits before it acknowledges `source`."""
        if self._source_pipe is None:
            (source_reader, source_writer), (acknowledgement_reader, acknowledgement_writer) = os.pipe(), os.pipe()
            self._source_pipe = self.enter_context(os.fdopen(source_writer, "w", buffering=1))
            self._acknowledgement_pipe = self.enter_context(os.fdopen(acknowledgement_reader))
            child_descriptors = source_reader, acknowledgement_writer
            command = [sys.executable, "-u", "-c", INTERPRETER_SOURCE, *map(str, child_descriptors)]
            self._start_process(command, pass_fds=child_descriptors)
            for descriptor in child_descriptors:
                os.close(descriptor)
        print(json.dumps([source, filename]), file=self._source_pipe)
        return self._acknowledgement_pipe.read(4) == "done"


def _kill_process_group(process):
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
