"""Each backbone's recipe: its sizes, its way with words, and its pretrained weights."""
