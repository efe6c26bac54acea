"""The parts of `guided` that are specific to outcome constraints and several objectives."""
