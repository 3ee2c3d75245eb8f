site_name: anypca
site_description: Principal component analysis on any array

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: [save, to]
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - The core:
      - fitting.md
      - accuracy.md
      - solvers.md
      - The error model: error-model.md
      - containers.md
      - sources.md
      - data-frames.md
      - missing.md
      - files.md
      - speed.md
  - Machine learning:
      - ml.md
      - migrating.md
      - networks.md
      - serving.md
      - svd.md
      - gpu.md
      - scikit-learn.md
  - Analysis:
      - statistics.md
      - monitoring.md
      - plots.md
  - Beyond PCA:
      - when-pca-fails.md
      - kernel-pca.md
      - ica.md
  - Examples:
      - examples/iris.md
      - examples/process.md
      - examples/eof.md
      - examples/single-cell.md
      - examples/dinov2.md
      - examples/embeddings.md
      - examples/distilgpt2.md
  - Reference:
      - api.md
      - architecture.md
