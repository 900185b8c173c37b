"""What users ask for, one file a task."""
