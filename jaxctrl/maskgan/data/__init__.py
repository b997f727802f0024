"""Corpora, vocabularies and templates."""
