site_name: airfed
site_description: Simulate and design federated learning over radio links

theme:
  name: material
  # The manual reads offline, so nothing may come from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
extra_css: [assets/style.css]
extra:
  polyfills: [assets/iframe-worker.js]

plugins:
  - search:
      # Also split at dots and brackets, so that "max_power" finds "link.max_power".
      separator: '[\s\-.,:()\[\]"=/]+'
  # Links name files and the search index is a script, so that site/index.html works without a server.
  - offline
  # Named, so that a docstring can refer to the headings of all pages.
  - autorefs
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            # In this order, or the constructors that the second removes would be made anew.
            extensions: [dataclasses, tools/docstring_layout.py]
            # The source is read and never imported, so the build does not wait for torch.
            allow_inspection: false
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: ["!^_"]
            group_by_category: false
            members_order: [__all__, source]
            summary: {functions: true, classes: true, attributes: true}
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            annotations_path: source
            line_length: 80
            show_attribute_values: false
            show_labels: false
            show_root_heading: true
            show_root_members_full_path: true
            show_source: false
            show_symbol_type_heading: true

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4
      # As on GitHub, so that one link serves in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - first-experiment.md
      - tutorial.md
      - paper.md
  - How to:
      - experiments.md
      - data.md
      - channel-files.md
      - algorithm.md
      - extend.md
      - comparing.md
      - figures.md
      - bundles.md
      - swarm-goals.md
      - usage.md
      - clusters.md
      - gpu.md
      - flower.md
  - Models:
      - learning.md
      - over-the-air.md
      - schemes.md
      - scheduling.md
      - channels.md
      - time.md
      - cell.md
      - networks.md
      - privacy.md
      - attackers.md
      - arrays.md
      - swarm.md
      - not-modelled.md
  - Results:
      - reproduction.md
      - findings.md
      - performance.md
  - Reference:
      - metrics.md
      - reference/experiment.md
      - reference/data.md
      - reference/links.md
      - reference/channels.md
      - reference/swarm.md
      - reference/commands.md
      - reference/python.md
      - reference/plug-ins.md
      - reference/tools.md
      - glossary.md
  - Project:
      - architecture.md
      - contributing.md
