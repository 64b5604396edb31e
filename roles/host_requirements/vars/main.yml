---
__host_requirements_import: ["{{ ansible_facts.python.executable }}", -c, "import cryptography.x509, yaml"]
