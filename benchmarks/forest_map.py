"""A map as an analyst would make it: python benchmarks/forest_map.py LONG_TABLE RASTERS OUT"""

import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from rasterio.windows import Window
from sklearn.ensemble import RandomForestClassifier

PIXELS_AT_ONCE = 250_000

if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1]).sort_values(["sample_id", "date"])
    labels = table.groupby("sample_id")["label"].first()
    x = table[["EVI", "NDVI"]].to_numpy().reshape(len(labels), -1)
    forest = RandomForestClassifier(n_jobs=-1, random_state=0).fit(x, labels == "Cropland")
    with ExitStack() as stack:
        files = [stack.enter_context(rasterio.open(path)) for path in sorted(Path(sys.argv[2]).glob("*.tif"))]
        profile, (height, width) = files[0].profile | {"dtype": "float32", "count": 2}, files[0].shape
        out = stack.enter_context(rasterio.open(sys.argv[3], "w", **profile))
        for top in range(0, height, rows := PIXELS_AT_ONCE // width):
            window = Window(0, top, width, min(rows, height - top))
            pixels = np.stack([file.read(1, window=window).ravel() for file in files], 1) * np.float32(1e-4)
            probability = forest.predict_proba(pixels)[:, 1].reshape(-1, width)
            out.write(np.stack([probability, probability < 0.5]).astype(np.float32), window=window)
