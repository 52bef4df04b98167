"""Words in column names and values that suggest what a column holds. They complement the tests of its structure."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ACCENT = re.compile("[\u0300-\u036f]")
_WORD = re.compile(r"[^\W_]+")


class Hint(NamedTuple):
    """A regular expression for whole words, which is matched against text in the form of `split_words`."""

    pattern: str

    def occurs_in(self, text: str) -> bool:
        return re.search(rf"\b(?:{self.pattern})\b", split_words(text)) is not None

    def matches(self, text: str) -> bool:
        return re.fullmatch(self.pattern, split_words(text)) is not None

    def matches_all(self, texts: Iterable[str]) -> bool:
        return all(map(self.matches, texts))


def split_words(text: str) -> str:
    """Return the words of `text` in lower case, without accents: "Año_ISO" and "anoIso" become "ano iso"."""
    separated = _CAMEL_CASE_BOUNDARY.sub(" ", text)
    unaccented = _ACCENT.sub("", unicodedata.normalize("NFKD", separated))
    return " ".join(_WORD.findall(unicodedata.normalize("NFC", unaccented).casefold()))


FREE_TEXT_NAME = Hint(
    r"comments?|notes?|remarks?|memo|message|reason|description|kommentar|bemerkung(?:en)?|notiz|commentaire|"
    r"comentarios?|notas?"
)
DESCRIPTIVE_NAME = Hint(
    r"^name$|(?:first|last|full) name|customer|client|buyer|kunden?\w*|cliente|e ?mail|phone|address|adresse|street|"
    r"billing|shipping|tax|taxes|vat|mwst|steuer|tva|iva|payment|tender|zahlung\w*|paiement|pago|discount|coupon|tip|"
    r"fee|cashier|employee|staff|hour|minute|time|weekday|day of week|age|gender|marital|loyalty|member|membership|"
    r"rating|birth|signup|expiry|line(?: (?:no|nr|number|id))?$"
)
"""Attributes of a buyer, a payment or an order line."""
LOCATION_NAME = Hint(
    r"city|town|zip|postal|postcode|state|province|county|region|country|stadt|ort|plz|land|ville|pays"
)
"""Parts of a buyer's address in order lines, but the store in aggregated sales."""
STATE_NAME = Hint("state")
"""A province next to other parts of an address, and otherwise possibly a status."""

ATTRIBUTE_OWNER_NAME = Hint(
    r"marital|loyalty|member|membership|customer|account|employment|tax|stock|birth|birthday|dob|signup|registered|"
    r"registration|expiry"
)
"""Words that make a status or a date an attribute of something other than the sale."""
AMOUNT_NAME = Hint(r"amount|total|subtotal|sales|revenue|price|cost|value|net|gross|margin|profit|paid|weight|points")
STORE_NAME = Hint(r"store|shop|branch|outlet|location|filiale|markt|magasin|tienda|sucursal|loja|negozio|winkel")

STATUS_NAME = Hint(
    r"\w*status|statut|stato|zustand|event(?: (?:type|name))?$|eventtype|action|behaviou?r|ereignis|"
    r"(?:order|payment|transaction|invoice|fulfillment) state|estado (?:de |del )?(?:pedido|orden|venta)|"
    r"(?:transaction|record|document|entry|movement) type|cancell?ed|cancel|returned|is (?:return|refund)|refunded|"
    r"void|voided|storn\w+"
)
SALE_VALUE = Hint(
    r"(?:order )?(?:sales?|sold|purchased?|buy|paid|shipped|delivered|completed?|fulfilled|invoiced|verkauf|kauf|"
    r"bezahlt|versandt|versendet|geliefert|abgeschlossen|vente|livree?|expediee?|venta|enviado|entregado)"
)
NON_SALE_VALUE = Hint(
    r"(?:(?:order|item|partially|fully|payment) )?(?:cancel\w*|storn\w+|annul\w+|anulad[oa]|geannuleerd|anulowan\w+|"
    r"refund(?:s|ed)?|return(?:s|ed)?|retour\w*|rembours\w+|reembols\w+|devol\w+|devuelt[oa]|erstattet|ruckgabe|"
    r"pending|pendiente|ausstehend|en attente|on hold|draft|expired|fraud|undelivered|abgelehnt|abgebrochen|zwrot|"
    r"void(?:ed)?|failed|declined|rejected|abandoned|chargeback|unpaid|отмен\w+|возврат)(?: \w+){0,3}|"
    r"(?:(?:page|product|item) ?)?(?:view|click|impression)(?:s|ed)?(?: item)?|pv|"
    r"(?:\w+ ?(?:to|from) ?)?(?:cart|wishlist)|\w*(?:取消|退货|退款|返品|キャンセル|취소)\w*"
)

CURRENCY_NAME = Hint(r"currency(?: (?:code|id|iso))?$|ccy|wahrung|waehrung|devise|moneda|moeda|valuta|waluta")
CURRENCY_VALUE = Hint(
    "usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|nzd|sek|nok|dkk|isk|pln|czk|huf|ron|bgn|rub|uah|try|ils|aed|sar|qar|egp|zar|"
    "ngn|kes|inr|pkr|bdt|idr|myr|sgd|thb|vnd|php|hkd|twd|krw|mxn|brl|ars|clp|cop|pen"
)
QUANTITY_NAME = Hint(
    r"quantity|qty|units|pieces|\w*menge|anzahl|stuck|quantite|qte|cantidad|quantidade|quantita|aantal"
)

_CALENDAR = (
    r"(?:(?:fiscal|iso|calendar|order|sales?|transaction) ?)?(?:{})(?: ?(?:no|nr|num|number|of (?:year|month)))?"
)
YEAR_NAME = Hint(_CALENDAR.format("year|yr|fy|jahr|annee|ano|anno|jaar"))
QUARTER_NAME = Hint(_CALENDAR.format("quarter|qtr|quartal|trimestre"))
MONTH_NAME = Hint(_CALENDAR.format("month|monat|mois|mes|mese|maand|period"))
WEEK_NAME = Hint(_CALENDAR.format("week|wk|woche|kw|kalenderwoche|semaine|semana|settimana"))
DAY_NAME = Hint(_CALENDAR.format("day|tag|jour|dia|giorno|dag"))
