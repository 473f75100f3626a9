"""History for invitees (MSC4268): the bundles of room keys that we give and take."""
