"""Front ends, one in each file. `features.kind` names the file, and base.py has the contract."""
