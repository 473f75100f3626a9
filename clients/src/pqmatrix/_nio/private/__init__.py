"""The only code that uses or overrides private names of nio. Review it for each new nio release."""
