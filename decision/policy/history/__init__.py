"""The part of the language that describes events, and the history values that are worked out from them."""
