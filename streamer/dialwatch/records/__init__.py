"""Users' bytes into calls and labels: from topics, files and River's dicts, under one set of rules."""
