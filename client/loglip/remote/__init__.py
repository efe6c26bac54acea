"""The client of a study service: operations, wire encoding, retries and the gRPC transports."""
