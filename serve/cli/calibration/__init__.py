"""Choosing a threshold from labelled questions: reading them, scoring them here, and showing the result."""
