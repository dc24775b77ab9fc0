"""Depth maps: resting size as an image, filters for it, and the features that they give."""

from fbops.features.depth.filters import convolve, gaussian_filter, grey_erosion, median_filter
from fbops.features.depth.maps import depth_map

__all__ = ["convolve", "depth_map", "gaussian_filter", "grey_erosion", "median_filter"]
