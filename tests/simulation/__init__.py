"""Random lives of a few devices, among hostile servers and careless applications. `life.py` runs one."""
