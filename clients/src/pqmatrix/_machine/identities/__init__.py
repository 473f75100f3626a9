"""Who is who: devices, their lists and pins, signers, verification and cross-signing."""
