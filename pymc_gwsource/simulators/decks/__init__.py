"""Users' own models: what all of them share, and a folder for each file format."""
