"""What a text should be like. Each kind of target becomes an attribute, a direction or a second reading of the text."""
