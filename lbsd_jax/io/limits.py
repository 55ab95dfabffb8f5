"""How large a user's input may be. Each limit is far above real use."""

LINE_BYTES = 32 << 20  # A row of 100 x 2048 features has 1.1 MB.
TEXT_BYTES = 2 << 30  # A table or JSON file is read whole; VQA's largest has 0.4 GB.
NESTING = 64  # SQuAD nests 9 deep.
IMAGE_PIXELS = 150_000_000
EXPANSION = 200  # Unpacked bytes per packed byte; VQA's annotations reach about 17.
FREE_EXPANSION_BYTES = 128 << 20  # Below this size any ratio passes.
ANSWERS = 100  # For one question.
REGIONS = 4096  # For one image.
IMAGE_FEATURE_BYTES = 256 << 20  # For one image; 100 x 2048 features have 0.8 MB.
