"""Users' bytes into calls, labels and rate decks: from topics, files and River's dicts, by one pipeline.

1. `containers` turns a file into records, one on each line. A topic's messages are records already.
2. `tables` (Arrow) and `objects` (msgspec) cut a batch of records into named `columns` of text.
3. A `Dialect` says which column holds which field. For a switch that is an entry of `formats.toml`.
4. A `Batch` reads each field by its one parser, in `rules` or `times`. The `scanners` do the commonest spellings first.
5. `plain` packs the fields as calls. A switch writes legs, which `switches` first merges and gives to their lines.

`messages` runs this for a topic, `files` for files, and `stream` for a live feed of legs. Before a file is read,
`sources` picks its cutter, and `survey` refuses it if it would be misread.
"""
