# conda env create -f environment.yml && conda activate streamcube && pip install --no-deps .
name: streamcube
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  - click>=8.2
  - cramjam>=2.9
  - dask-core>=2025.1
  - distributed>=2025.1
  - fastapi>=0.115
  - filelock>=3.16
  - httptools>=0.6
  - httpx>=0.28
  - jinja2>=3.1
  - llvmlite>=0.44
  - matplotlib-base>=3.9
  - netcdf4>=1.7
  - numba>=0.61
  - numpy>=2.0
  - pandas>=3.0
  - prometheus_client>=0.21
  - psutil>=6
  - pyarrow>=19
  - python-calamine>=0.5
  - python-duckdb>=1.5
  - python-tzdata
  - pywavelets>=1.8
  - rich>=13
  - scipy>=1.14
  - threadpoolctl>=3.5
  - uvicorn>=0.34
  - xarray>=2025.1
