"""Tools for the files of one folder, and a shell. The public class is in `api/workspace.py`."""
