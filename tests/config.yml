---
# For ansible-test. Older ansible-core also supports hosts with Python 2.7 to 3.8, which the modules do not.
modules:
  python_requires: ">=3.9"
