"""An `Extractor` in each file. It turns a picture into regions, and a store records which."""
