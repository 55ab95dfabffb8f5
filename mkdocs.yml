site_name: lbsd-jax
site_dir: build/site
use_directory_urls: false
theme:
  name: material
  font: false
hooks:
  - .ci/site_pages.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
nav:
  - index.md
  - Tutorials:
      - tutorials/train.md
      - tutorials/deploy.md
      - tutorials/audit.md
      - tutorials/inspect.md
  - How-to:
      - how-to/reproduce.md
      - how-to/benchmark.md
      - how-to/own-data.md
      - how-to/siglip.md
      - how-to/audit.md
      - how-to/share.md
      - how-to/study.md
      - how-to/text.md
      - how-to/accelerators.md
      - how-to/own-loop.md
      - how-to/own-method.md
      - how-to/own-backbone.md
      - how-to/contributing.md
  - Reference:
      - reference/flags.md
      - reference/api.md
      - reference/methods.md
      - reference/files.md
      - reference/scoring.md
      - reference/formats.md
      - reference/guarantees.md
      - reference/credits.md
      - changelog.md
  - Explanation:
      - explanation/lbsd.md
      - explanation/seeing.md
      - explanation/shortcuts.md
      - explanation/departures.md
      - explanation/architecture.md
      - explanation/results.md
      - explanation/speed.md
  - glossary.md
