"""The client's own encryption ends here, at shadows: stand-ins for real devices and people, with local keys."""
