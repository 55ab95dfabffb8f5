"""An `Extractor` turns a picture into regions, and a store records which one did."""
