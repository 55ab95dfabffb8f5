"""Every statistic about models' answers. `analysis.analyze` is where they come together."""
