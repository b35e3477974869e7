"""From a model and a raster stack to a map, and from a checked sample of the map to areas."""
