"""Sentences, tables, figures and pages, which know nothing of runs or audits."""
