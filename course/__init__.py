"""The assignments, their checks and the grader. docs/teaching.md is the lecturer's guide."""
