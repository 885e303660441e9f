"""Rate decks as carriers and spreadsheets save them.

`header` finds what each column holds, `cells` reads one cell, and `deck` checks the whole deck.
`successor` compares it with the deck that is live.
"""

from dialwatch.records.decks.deck import ends_with_a_newline, read_deck
from dialwatch.records.decks.successor import check_successor

__all__ = ["check_successor", "ends_with_a_newline", "read_deck"]
