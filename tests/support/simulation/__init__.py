"""Runtimes on one store, with no threads and no real time. A seed picks what finishes next, and which faults strike."""
