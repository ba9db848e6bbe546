"""What users read: summaries, tables and plots."""
