site_name: dmlformula
docs_dir: build/manual
theme:
  font: false
  features: [toc.integrate, content.code.copy]
strict: true
nav:
  - Home: index.md
  - tutorial.md
  - models.md
  - panels.md
  - further-models.md
  - results.md
  - who-gains.md
  - reporting.md
  - formulas.md
  - learners.md
  - inputs.md
  - large-data.md
  - methods.md
  - coming-from.md
  - extending.md
  - replication.md
  - coverage.md
  - speed.md
  - api.md
markdown_extensions: [tables, pymdownx.superfences]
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
