"""The logic of a study, as a state machine with no I/O: spaces, algorithms, trials and the checkpoint."""
