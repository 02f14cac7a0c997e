"""Plain data: the site, its units and its observations."""
