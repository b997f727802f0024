"""Users' files, and the formats that jaxctrl stores."""
