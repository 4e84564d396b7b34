"""The rule packs that ship with the package, as data."""
