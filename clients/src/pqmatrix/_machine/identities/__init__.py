"""Who is who: devices, their lists and pins, and their signatures."""
