"""Flat arithmetic circuits: how they are built, and the kernel that runs them over blocks of rows."""
