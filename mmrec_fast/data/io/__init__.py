"""Readers: from files and DataFrames to logs, item tables and vectors."""
