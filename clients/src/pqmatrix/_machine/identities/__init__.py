"""Who is who: people and devices, their lists and pins, and their signatures."""
