"""Volumes and scores."""
