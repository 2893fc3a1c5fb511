# From the top of a checkout: conda env create -f environment.yml && conda activate dmas && dmas lab
name: dmas
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - nodejs=22 # for anvil and solc
  - pip
  - pip:
      # conda-forge has no pyautogen and only web3 7, so the Python packages come from the same pins as run.py's.
      - -r requirements.lock
      - -e .
