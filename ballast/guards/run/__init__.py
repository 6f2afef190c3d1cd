"""The guards of a whole run. They see only numbers, so workers that share those all decide alike."""
