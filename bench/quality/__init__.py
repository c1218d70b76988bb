"""What each codec costs in quality. docs/quality.md has the method and the figures."""
