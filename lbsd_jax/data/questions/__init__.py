"""Users' and benchmarks' files of questions, with their answers."""
