"""Where the package keeps the files that it hands to users."""

from pathlib import Path

DEFAULT_WORKLOAD = Path(__file__).with_name("workload.yaml")
LOCUSTFILE = Path(__file__).parents[1] / "locustfile.py"
LIVE_LOCUSTFILE = Path(__file__).parents[1] / "live" / "locustfile.py"
