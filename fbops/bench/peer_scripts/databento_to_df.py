"""Times the vendor's `to_df` on a DBN file.

Arguments: the file, the number of repeats, and columns to total for each symbol and publisher.
"""

import json
import statistics
import sys
import time

import databento
import numpy as np


def main() -> None:
    path, repeats, *columns = sys.argv[1:]
    next(databento.DBNStore.from_file(path).to_df(count=1000))
    seconds = []
    for _ in range(int(repeats)):
        frame = None
        started = time.perf_counter()
        frame = databento.DBNStore.from_file(path).to_df()
        seconds.append(time.perf_counter() - started)
    assert frame is not None
    frame.loc[frame["action"] != "T", "size"] = 0
    totals = [
        [symbol, int(publisher), len(rows), *(float(np.nansum(rows[name])) for name in columns)]
        for (symbol, publisher), rows in frame.groupby(["symbol", "publisher_id"])
    ]
    result = {"version": databento.__version__, "seconds": statistics.median_low(seconds)}
    print(json.dumps(result | {"totals": totals}))


if __name__ == "__main__":
    main()
