site_name: mslaunch
strict: true
use_directory_urls: false  # The built pages can then be opened from disk too, though search needs a server.
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site fetches nothing from other hosts.
  features: [content.code.copy, navigation.sections, search.highlight]

plugins:
  - search:
      separator: '[\s\u200b\-,:()"`/]+'  # jieba puts U+200B between Chinese words

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Overview: index.md
  - Get started:
      - get-started.md
      - guides/move-a-script.md
      - guides/toolkits.md
  - 中文:
      - 简介: zh/index.md
      - zh/get-started.md
      - zh/move-a-script.md
  - Guides:
      - guides/buckets.md
      - guides/check-data.md
      - guides/speed.md
      - guides/jobs.md
      - guides/resume.md
      - guides/debugging.md
      - guides/sweeps.md
      - guides/chains.md
      - guides/cards.md
      - guides/other-machines.md
  - troubleshooting.md
  - performance.md
  - Reference:
      - Overview: reference/README.md
      - reference/job-file.md
      - reference/commands.md
      - reference/variables.md
      - reference/differences.md
      - reference/limits.md
      - reference/jobs.md
      - reference/platforms.md
      - reference/storage.md
      - reference/pipeline.md
  - Python API:
      - Jobs, storage and moxing: reference/api.md
      - reference/datasets.md
      - reference/loaders.md
      - reference/records.md
      - reference/graphs.md
      - reference/transforms.md
      - reference/text.md
      - reference/audio.md
  - Development:
      - development/README.md
      - development/architecture.md
      - development/extending.md
      - development/native.md
      - changelog.md
      - Photo credits: credits.md
