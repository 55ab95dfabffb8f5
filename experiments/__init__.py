"""Entry points: a module for each benchmark, studies, and the speed benchmark."""

from pathlib import Path

FLAG_FILES = Path(__file__).parent / "flags"
