"""The stores on SQLite, Postgres and Redis, and the threads that keep their drivers off the loop."""
