"""`BufferedStudy`, whose `ask` and `tell` never wait for the network.

`buffers` holds what callers and the background share, `synchronizer` exchanges it with the study, and `blocking` and
`aio` run the synchronizer in a thread and in a task.
"""
