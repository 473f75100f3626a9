"""The live load test: every device online at once, in real time, on locust's master and workers."""
