"""The subcommands that operate on a stored study. No module here imports numpy until its subcommand runs."""
