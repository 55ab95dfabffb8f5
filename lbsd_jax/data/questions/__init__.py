"""Users' and benchmarks' files of questions, answers, options and hints."""
