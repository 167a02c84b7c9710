"""Worker processes, for scripts that the host must be able to kill.

`fleet` and `process` run in the host. `boot`, `serve` and `hardening` run in a worker. Both use `wire`.
"""
