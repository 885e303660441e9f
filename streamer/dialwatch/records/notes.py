"""What a reader did that is no reject, but that the user should know. Readers count these in a Counter."""

MERGED = "merged"
B_LEG = "b_leg"
UNFINISHED = "unfinished"
OTHER_EVENT = "other_event"
STALE_EVENT = "stale_event"
COLUMN_TYPES = "column_types"
NO_LINE = "no_line"
BILLED_ATTEMPT = "billed_attempt"
REPEATED_HOUR = "repeated_hour"
OTHER_ZONE = "other_zone"
MILLISECONDS = "milliseconds"
ROUNDED_PEERS = "rounded_peers"
DAYS = "days"
MINUTES_AS_HOURS = "minutes_as_hours"
ODD_ACCOUNTS = "odd_accounts"
ODD_CALLER_IDS = "odd_caller_ids"
ODD_COSTS = "odd_costs"
BARE_NUMBERS = "bare_numbers"
MISPLACED = "misplaced"
DIAL_PREFIX = "dial_prefix"
LINE_BY_DIRECTION = "line_by_direction"
READ_BY_DIRECTION = "read_by_direction"

SENTENCES = {
    MERGED: "merged {:,} rows into the calls that they are legs of",
    B_LEG: "skipped {:,} B legs",
    UNFINISHED: "skipped {:,} calls that have not ended",
    OTHER_EVENT: "skipped {:,} events of other kinds",
    STALE_EVENT: "skipped {:,} events that were over a minute old: if they were new, check --timezone",
    COLUMN_TYPES: "skipped {:,} rows of column types",
    NO_LINE: "skipped {:,} incoming calls that reached no line",
    BILLED_ATTEMPT: "{:,} rows have billed seconds but were not answered, and count as no talk",
    MILLISECONDS: "most calls last over two hours: for milliseconds give --duration-unit ms, or cs for hundredths",
    ROUNDED_PEERS: "a spreadsheet has rounded some peers, as in 4.477E+11: save that column as text",
    DAYS: "most calls last under 0.1 s: if a spreadsheet saved fractions of a day, format that column as h:mm:ss",
    MINUTES_AS_HOURS: "durations such as 01:03:00 count as hours: if a spreadsheet made them from 1:03, keep them text",
    ODD_ACCOUNTS: "some accounts cannot be read, and count as absent: save them as plain text, in UTF-8",
    ODD_CALLER_IDS: "some caller ids cannot be read, and count as absent: save them as plain text, in UTF-8",
    ODD_COSTS: "some costs are negative or cannot be read, and count as absent: write them as 1234.5",
    BARE_NUMBERS: "numbers seem to begin with a country code and no +: give --region, or --bare-numbers international",
    MISPLACED: "numbers with no + make more sense read the other way: see --bare-numbers international or national",
    DIAL_PREFIX: "most numbers are valid only without the digits that all begin with: give those as --dial-prefixes",
    LINE_BY_DIRECTION: "the subscriber is the caller, also in incoming calls: map it as from, and the peer as to",
    READ_BY_DIRECTION: "the subscriber's column has the caller, so an incoming call's line was taken from the peer's",
    REPEATED_HOUR: (
        "{:,} times fall in the hour that repeats when the clocks go back, and were read as its first pass: "
        "have the switch log UTC"
    ),
    OTHER_ZONE: "the times disagree with the epoch time in each id: give the log's zone, often UTC, as --log-timezone",
}

# Those whose remedy gives the calls other times or lengths. Sent again after it, each call would count twice.
MISREADINGS = (MILLISECONDS, DAYS, MINUTES_AS_HOURS, OTHER_ZONE, LINE_BY_DIRECTION, MISPLACED, DIAL_PREFIX)
