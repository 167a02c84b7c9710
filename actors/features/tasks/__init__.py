"""Background tasks. Each is a child with one turn, which outlives the turn that started it.

Its rows are written together with the call's note, so it starts once. Its journal gives it the rules of any call for
crashes, questions and cancelling. Its result is a steering message with a fixed id, so that arrives once.
"""
