site_name: automodels
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_source: false
            heading_level: 3
            merge_init_into_class: true
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight
  - pymdownx.arithmatex: { generic: true }
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
nav:
  - Tutorial: index.md
  - Models:
      - models.md
      - data.md
      - families.md
      - graphs.md
      - admissibility.md
      - own-family.md
      - simulation.md
      - ordered.md
  - Inference:
      - fitting.md
      - uncertainty.md
      - intervals.md
      - checks.md
      - posterior.md
      - exact.md
      - pymc.md
      - prediction.md
  - Generating data:
      - generators.md
      - weather-generator.md
      - nowcasting.md
      - interpolation.md
  - Applications:
      - video.md
      - textures.md
      - rainfall.md
      - command-line.md
      - files.md
  - About:
      - performance.md
      - papers.md
      - other-software.md
      - architecture.md
      - changelog.md
      - errors.md
      - api.md
