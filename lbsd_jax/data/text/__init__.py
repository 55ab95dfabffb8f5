"""SQuAD's and NLI's files, and their tokenisers."""
