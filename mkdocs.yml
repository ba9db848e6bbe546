site_name: dmlformula
theme:
  name: material
  font: false
  features: [toc.integrate, content.code.copy]
strict: true
nav:
  - Home: index.md
  - tutorial.md
  - formulas.md
  - models.md
  - panels.md
  - further-models.md
  - learners.md
  - results.md
  - who-gains.md
  - inputs.md
  - large-data.md
  - methods.md
  - coming-from.md
  - extending.md
  - replication.md
  - coverage.md
  - speed.md
  - api.md
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_", "!^(prepare|crossfit|models|fit_predict|label|name)$"]
