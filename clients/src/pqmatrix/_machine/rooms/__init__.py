"""Each room's members and policy, and the devices that get its keys."""
