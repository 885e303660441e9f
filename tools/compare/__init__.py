"""dialwatch against other detectors, on the same calls and labels."""
