"""Deciding a whole table: reading its columns as inputs, and laying the decisions out as columns."""
