"""Reading and writing files, declaring settings, downloads and devices."""
