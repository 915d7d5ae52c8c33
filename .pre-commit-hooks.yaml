- id: tfmemlint
  name: tfmemlint
  description: Find the code that makes TensorFlow training run out of GPU memory. Give it `--fix` to fix it too.
  entry: tfmemlint check --force-exclude
  language: python
  # By name, since pre-commit gives .slurm and .sbatch no type.
  files: \.(py|ipynb|sh|bash|slurm|sbatch|yaml|yml|json|toml|ini|cfg|conf)$
  # A fix can span files, so they must not be split between parallel runs.
  require_serial: true
