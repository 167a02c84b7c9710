"""`python_eval`, and the places where its code can run."""
