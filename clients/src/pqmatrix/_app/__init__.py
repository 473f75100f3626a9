"""What the command line and the chat share. It stands on the public client alone."""
