"""Databento's numbers for venues and record types, as names."""

import re

from fbops.errors import DataError

# The venue of each publisher_id from 1, ten to a line.
_VENUES = """
    GLBX XNAS XBOS XPSX BATS BATY EDGA EDGX XNYS XCIS
    XASE XCHI XCIS XCIS MEMX EPRL FINN FINC FINY AMXO
    XBOX XCBO EMLD EDGO GMNI XISX MCRY XMIO ARCO OPRA
    MPRL XNDQ XBXO C2OX XPHL BATO MXOP IEXG XCHI XCIS
    IEXG EPRL ARCX XNYS XNYS XNAS XNAS XCHI XCIS IEXG
    EPRL XNAS XNYS FINN FINY FINC IFEU NDEX DBEQ EQUS
    SPHR XCHI XCIS IEXG EPRL XNAS XNYS FINN FINY FINC
    BATS BATY EDGA EDGX XBOS XPSX MEMX XASE ARCX LTSE
    XNAS FINN FINC XOFF XOFF XBOS XPSX XBOS XPSX EQUS
    XCIS XNYS EQUS EQUS EQUS EQUS IFUS XOFF IFLL XOFF
    XEUR XEEE XOFF XOFF XCBF XOFF OCEA MXTO IEXO MAIN
    XASE XBOS XCIS TXSE 24EQ EPRL XISX EDGA EDGX LTSE
    XCHI XNYS ARCX XNAS MEMX IEXG XPSX BATY BATS FINN
    FINY FINC XADF CTA  UTP  MSCI FTSE INAV MSTAR CCCY
    CGI  CDEF XTKS XTKT XOSE MAIN MSCI FTSE INAV MSTAR
    CCCY CGI  CDEF
""".split()  # noqa: SIM905

BOOK_DEPTH = {0x01: 1, 0x0A: 10}
"""By record type: MBP-1 and MBP-10."""
BAR_TYPES = (0x11, 0x20, 0x21, 0x22, 0x23, 0x24)
SYMBOL_MAPPING = 0x16
CONTROL_TYPES = (0x15, SYMBOL_MAPPING, 0x17)
"""What a live session sends among the data: errors, symbols and heartbeats."""
OTHER_SCHEMAS = {
    0x00: "trades",
    0x12: "status",
    0x13: "definition",
    0x14: "imbalance",
    0x18: "statistics",
    0xA0: "mbo",
    0xB1: "cmbp-1",
    0xC0: "cbbo-1s",
    0xC1: "cbbo-1m",
    0xC2: "tcbbo",
    0xC3: "bbo-1s",
    0xC4: "bbo-1m",
}


def venue_name(publisher_id: int) -> str:
    """
    >>> venue_name(1), venue_name(60000)
    ('GLBX', '60000')
    """
    return _VENUES[publisher_id - 1] if 0 < publisher_id <= len(_VENUES) else str(publisher_id)


def contract_name(symbol: str, instrument_id: int) -> str:
    """A continuous symbol stands for one contract after another, and each is its own book.

    >>> contract_name("ESH4", 17077), contract_name("ES.c.0", 17077), contract_name("", 17077)
    ('ESH4', 'ES.c.0@17077', '17077')
    """
    if re.fullmatch(r".+\.[cnv]\.\d+", symbol):
        return f"{symbol}@{instrument_id}"
    return symbol or str(instrument_id)


def wrong_schema(place: str, schema: str) -> DataError:
    meaning = " (order by order)" if schema == "mbo" else ""
    return DataError(
        f"{place}: the Databento schema is {schema}{meaning}; "
        "fbops reads mbp-10, mbp-1, tbbo and ohlcv"
    )
