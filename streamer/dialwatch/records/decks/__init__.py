"""Rate decks as carriers and spreadsheets save them.

`columns` finds what each column holds, `values` reads one cell, and `reading` checks the whole deck.
`replacing` compares it with the deck that is live.
"""

from dialwatch.records.decks.reading import ends_with_a_newline, read_deck
from dialwatch.records.decks.replacing import check_successor

__all__ = ["check_successor", "ends_with_a_newline", "read_deck"]
