"""The parts of the load test: its server processes, their customers, and the faults that strike them."""
