"""Loss terms, one in each file. `criterion.<file name>` is its weight; base.py has the contract."""
