---
title: kubetrust.pki
changes_file: changelog.yaml
changes_format: combined
changelog_nice_yaml: true
changelog_sort: version_reversed
keep_fragments: false
mention_ancestor: false
notesdir: fragments
use_fqcn: true
output:
  - file: CHANGELOG.rst
    format: rst
