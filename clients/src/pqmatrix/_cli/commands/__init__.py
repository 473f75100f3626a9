"""One module a command. Each function takes an `Invocation`, and raises `Failure` or returns."""
