"""The review page. It is rendered on the server, from `templates`, and `static` has its one script and style sheet.

`routes` adds it to an application, and `access` says who is asking. Each of `queue`, `case`, `actions`, `overview`,
`lists` and `model` has the routes of one part. They share a `site`, which renders. `charts` lays out the pictures,
`questions` says which actions must be confirmed, and `profile` words a line's profile and reads the forms on it.
"""
