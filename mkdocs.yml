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
  - Guides:
      - Machine learning:
          - ml.md
          - networks.md
          - steps.md
          - svd.md
          - serving.md
          - recipes.md
          - examples/dinov2.md
          - examples/embeddings.md
          - examples/distilgpt2.md
      - Analysis:
          - data-frames.md
          - examples/iris.md
          - examples/messy-table.md
          - missing.md
          - robust.md
          - examples/process.md
          - examples/eof.md
          - examples/single-cell.md
          - when-pca-fails.md
      - sources.md
      - Replacing another library:
          - scikit-learn.md
          - migrating.md
          - replacing.md
  - Reference:
      - api.md
      - fitting.md
      - containers.md
      - gradients.md
      - statistics.md
      - monitoring.md
      - plots.md
      - kernel-pca.md
      - ica.md
      - files.md
      - accuracy.md
      - speed.md
      - gpu.md
      - docstrings.md
  - For maintainers:
      - architecture.md
      - solvers.md
      - error-model.md
      - benchmarks.md
