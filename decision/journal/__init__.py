"""The durable log of decisions and outcomes, with the policies that made them."""
