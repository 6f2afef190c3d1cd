"""An experiment as one page, for `ballast report` and stage 9."""
