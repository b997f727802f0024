"""The command lines of the PPLM authors' script."""
