"""What all users' own models share. `modflow6` and `mt3d` hold the file formats."""
