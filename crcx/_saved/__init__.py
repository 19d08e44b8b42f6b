"""The saved form, which files and pickles share. It lists its own fields, whatever the private records hold."""
