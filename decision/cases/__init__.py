"""What follows a decision: overrides, contacts, events, outcomes, the review queue and the audit."""
