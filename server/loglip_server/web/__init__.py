"""The HTTP API and the dashboard. This package needs the `web` extra.

`http_server` accepts connections, `guard` admits requests, and `app` routes them to `api` or to the dashboard.
The dashboard's `pages` and `actions` use a study only through the SDK, so a store and a remote server work alike.
"""
