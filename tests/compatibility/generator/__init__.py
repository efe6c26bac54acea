"""The method by which release 0.1.0 wrote ../format1. It is a record: the fixtures are never written again."""
