"""Help for those who write policies: templates, drafts, drawings, checks and tests."""
