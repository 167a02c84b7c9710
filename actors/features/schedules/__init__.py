"""Starting turns for signals and schedules."""
