import numpy as np
import pandas as pd

from fbops.data.model import NO_PRICE, PRICE_SCALE, level_columns
from tests.support.features import make_book


def as_frame(rows):
    """The rows that `make_book` takes, as a user's DataFrame with prices as quoted."""
    book = make_book(rows)
    columns = {
        name: np.where(book[name] == NO_PRICE, np.nan, book[name] / PRICE_SCALE)
        if "_px_" in name
        else book[name]
        for name in level_columns()
    }
    return pd.DataFrame({"ts_recv": pd.to_datetime(book["ts_recv"], utc=True), **columns})
