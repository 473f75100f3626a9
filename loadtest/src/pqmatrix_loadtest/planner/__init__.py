"""Estimates what pqmatrix adds to a server's traffic and disk, from counts alone."""
