"""The machine and the process: devices, memory, signals and what is installed."""
