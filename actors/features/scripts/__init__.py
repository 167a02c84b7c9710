"""What stands between a turn and code that is not Greenroom's own."""
