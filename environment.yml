# conda env create -f environment.yml && conda activate streamcube && pip install --no-deps .
name: streamcube
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  - click>=8.2
  - dask-core>=2025.1
  - distributed>=2025.1
  - filelock>=3.16
  - llvmlite>=0.44
  - matplotlib-base>=3.9
  - numba>=0.61
  - numpy>=2.0
  - pandas>=3.0
  - psutil>=6
  - pyarrow>=19
  - python-duckdb>=1.5
  - python-tzdata
  - pywavelets>=1.8
  - rich>=13
  - scipy>=1.14
  - threadpoolctl>=3.5
  - xarray>=2025.1
