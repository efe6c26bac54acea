"""The environment that a program inherits: this process's, without loglip's credentials."""

import os
import re

_CREDENTIAL_VARIABLE = re.compile(r"LOGLIP_(\w+_)?(TOKEN|KEY|CERT|PASSWORD)(_FILE)?")
_LIBPQ_CREDENTIAL_VARIABLES = {"PGPASSWORD", "PGPASSFILE", "PGSSLKEY", "PGSSLCERT"}
# Variables that differ between login sessions and between batch jobs, and so do not indicate a changed program.
SESSION_VARIABLE = re.compile(
    r"_|OLDPWD|PWD|SHLVL|DISPLAY|XAUTHORITY|HOSTNAME|TMPDIR|LINES|COLUMNS|COLORTERM|STY|WINDOWID|KRB5CCNAME|JOB_ID|"
    r"(SSH|TERM|TMUX|XDG|DBUS|GPG|GNOME|KDE|ITERM|VSCODE|WSL|SLURM|PBS|LSB|SGE|LOGLIP)\w*"
)


def build_environment(is_postgres_store: bool) -> dict[str, str]:
    """libpq's credentials are removed only if `is_postgres_store`; otherwise they belong to the program."""
    return {
        name: value
        for name, value in os.environ.items()
        if not _CREDENTIAL_VARIABLE.fullmatch(name)
        and not (name == "LOGLIP_STORE" and "://" in value)
        and not (is_postgres_store and name in _LIBPQ_CREDENTIAL_VARIABLES)
    }


def list_credential_paths() -> list[str]:
    """Return the token and key files that the environment names, which are left out of run directories."""
    return [
        value
        for name, value in os.environ.items()
        if _CREDENTIAL_VARIABLE.fullmatch(name) and name.endswith(("_FILE", "_KEY")) and value
    ]
