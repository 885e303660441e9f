"""The API: what the review page does, for programs. It shares the page's `Site`, and so its guards and its history.

`routes` adds it to an application. `guard` stands before each route: it knows the token, and words every error as JSON.
Each of `cases`, `actions`, `blocks` and `policy` has the routes of one part. `schemas` describes what they take and
give, and `paging` has their cursors.
"""
