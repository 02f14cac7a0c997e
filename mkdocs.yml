site_name: pymc_gwsource
nav:
  - index.md
  - tutorial.md
  - sites.md
  - modflow6.md
  - data.md
  - priors.md
  - answers.md
  - methods.md
  - surrogates.md
  - choosing.md
  - samplers.md
  - papers.md
  - limits.md
  - benchmarks.md
  - architecture.md
  - api.md
validation:
  links:
    anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            merge_init_into_class: true
