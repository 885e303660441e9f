"""Each subscriber's recent calls, and exact counts over them.

`windows.Windows` is the way in. It keeps the calls in `store`, and `counting` updates the counts as a call arrives
or expires. `channels` says what is counted, and `shape` holds the settings that give the counts their meaning.
`watermark` is the partition's event time. The counts depend only on the calls, never on their order or batching.

To save memory, `packing` turns idle lines into the bytes of `codec`, and back when they are next needed.

Three modules serve calls that are out of time. `timelines` keeps a wrong clock from spoiling its own lines' windows,
`hindsight` counts a line as of a late call, and `gaps` makes late calls cheap on a trunk.

`preview` counts a call on a copy of its line, for a prediction that must change nothing.
"""
