"""Files to images and back: formats, series and data sets."""
