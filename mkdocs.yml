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
      - containers.md
      - sources.md
      - files.md
      - accuracy.md
      - speed.md
  - Machine learning:
      - ml.md
      - steps.md
      - networks.md
      - serving.md
      - svd.md
      - recipes.md
      - gpu.md
  - Analysis of tables:
      - data-frames.md
      - missing.md
      - statistics.md
      - plots.md
      - monitoring.md
  - Replacing another library:
      - scikit-learn.md
      - migrating.md
      - replacing.md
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
      - solvers.md
      - The error model: error-model.md
      - architecture.md
