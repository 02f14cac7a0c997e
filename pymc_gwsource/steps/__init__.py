"""The ISIC and CHSIP step methods."""
