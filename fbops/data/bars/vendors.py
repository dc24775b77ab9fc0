"""What a file's layout and name give away: its vendor's conventions, and its symbol."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fbops.data.bars.stamped import Stamp


@dataclass(frozen=True)
class Vendor:
    name: str = ""
    stamp: Stamp | None = None
    tz: str | None = None
    day_first: bool | None = None


DATABENTO = Vendor("Databento", "open", "UTC")
TRADESTATION = Vendor("TradeStation", "close", day_first=False)
_METATRADER = Vendor("MetaTrader", "open")
_NINJATRADER = Vendor("NinjaTrader", "close", "UTC")
_HISTDATA = Vendor("HistData", "open", "Etc/GMT+5")  # New York's winter time, all year.
_BY_COLUMNS = (
    ({"tsevent"}, DATABENTO),
    ({"tickvol"}, _METATRADER),
    ({"tickvolume"}, _METATRADER),
    ({"date", "time", "up", "down"}, TRADESTATION),
    ({"date", "time", "vol", "oi"}, TRADESTATION),
    ({"numberoftrades", "bidvolume", "askvolume"}, Vendor("Sierra Chart", "open")),
    ({"barcount"}, Vendor("Interactive Brokers", "open")),
    ({"gmttime"}, Vendor("Dukascopy", "open", day_first=True)),
    ({"localtime"}, Vendor("Dukascopy", "open", day_first=True)),
    ({"tradecount", "vwap"}, Vendor("Alpaca", "open")),
    ({"t", "vw", "n"}, Vendor("Polygon", "open")),
    ({"closelast"}, Vendor("Nasdaq", day_first=False)),
    ({"dividends", "stocksplits"}, Vendor("Yahoo", "open")),
    ({"adjclose"}, Vendor("Yahoo", "open")),
)
YAHOO = _BY_COLUMNS[-1][1]

_EXTENSIONS = (
    r"(\.(csv|tsv|txt|dat|prn|asc|jsonl?|ndjson|parquet|pq|feather|arrows?|ipc"
    r"|gz|bz2|xz|zstd?|lz4|zip))+$"
)
_FILLER = re.compile(
    r"""(?x) binance|spot|um|cm|kraken|coinbase|bybit|okx|bitstamp|bitfinex|gemini|yahoo|yfinance
    |mt[45]|metatrader|dukascopy|stooq|alpaca|polygon|tradingview|tradestation|sierra|ibkr
    |histdata|dat|ascii|databento|firstrate|frd|ninjatrader
    |bars?|bardata|data|ohlcv?|candles?|candlesticks?|klines?|prices?|history|historical|export
    |last|bid|ask|full|sample|adjusted|unadjusted|adjsplit(div)?|intraday|scid|to|from
    |daily|weekly|monthly|hourly|minutes?|mins?|hours?|days?|train|test|(part|q)\d+
    |\d+(s|sec|m|min|mins|minute|minutes|h|hr|hour|d|day|w|wk|mo)|[mhdw]\d\d?|mn1?"""
)
_DATE_OR_COUNT = re.compile(r"(19|20)\d\d(\d\d){0,5}|\d\d?|240|720|1440|10080")


def recognise(
    file_name: str, names: Collection[str], first: Mapping[str, str], no_volume: bool
) -> Vendor:
    """`names` are the header's, in plain form, if any. `first` is the first row, by role."""
    for marks, vendor in _BY_COLUMNS:
        if marks <= set(names):
            return vendor
    if re.match(r"(?i)DAT_(ASCII|MT|MS|NT)_|HISTDATA", file_name):
        return _HISTDATA
    if re.search(r"(?i)\.(last|bid|ask)\.txt", file_name):
        return _NINJATRADER
    if not names and re.fullmatch(r"\d{8} \d{6}", first.get("time", "")):
        # The two share a layout, but HistData has no volume.
        return _HISTDATA if no_volume else _NINJATRADER
    if not names and re.fullmatch(r"\d{4}\.\d\d\.\d\d", first.get("date", "")):
        return _METATRADER
    return Vendor()


def symbol_from_name(file_name: str) -> str:
    """The name without its vendor, dates and bar length, so that a series of files agrees.

    >>> symbol_from_name("binance_spot_BTCUSDT-5m-2024-12.csv")
    'BTCUSDT'
    """
    stem = re.sub(_EXTENSIONS, "", file_name, flags=re.IGNORECASE)
    stem = re.sub(r"(?i) \(\d+\)$| - copy$| copy$|, .*|^DAT_[A-Z]+_", "", stem)
    if contract := re.match(r"[A-Za-z0-9]+ (0[1-9]|1[0-2])-\d\d(?![\d-])", stem):
        return contract[0].upper()
    stem = re.sub(r"(?<=[A-Z]{6})(1|5|15|30|60|240|1440)$|_\d+_[MHD]_|(?<=.)_[dwmh]$", "_", stem)
    stem = re.sub(r"(?<!\d)(19|20)\d\d([-_.](0[1-9]|1[0-2])([-_.][0-3]\d)?)(?![\da-z])", "", stem)
    words = re.findall(r"([-_. ]*)([^-_. ]+)", stem)
    kept = [
        (mark, word)
        for place, (mark, word) in enumerate(words)
        if not _FILLER.fullmatch(word.lower())
        and not (_DATE_OR_COUNT.fullmatch(word) and (place or len(word) != 4 or len(words) == 1))
    ]
    # Tickers such as 6M, DAT or M1 look like filler, and come first.
    kept = kept or [word for word in words[:1] if word[1].isupper()]
    return "".join(mark + word for mark, word in kept).lstrip("-_. ").upper()
