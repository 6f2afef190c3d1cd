"""The guards of one optimizer step: they find a fault, and redo or skip the step."""
