"""Renders an analysis as sentences, tables, figures and one page."""
