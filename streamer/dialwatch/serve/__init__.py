"""`dialwatch serve`: the HTTP side of dialwatch. It keeps nothing on disk, so several can run.

`service` starts it. It builds one `context`, runs the background `jobs`, and serves `app` through `listening`.

Every connection comes to the `front`, in the `gate_process`. That answers the gate's `questions` itself, from the
blocks and the rate deck, which the jobs in `updates` keep up to date. It hands every other request to `app`.

`switch` has the routes that a switch calls. Posted calls go to Kafka through `calls`. `probes` has the routes for
monitoring. Each receiver of notifications has a job from `dialwatch.notify`.

`page` is the review page, whose cases and jobs come from `dialwatch.cases`, and `api` is the same for programs.
`over_a_file` serves those two with no Kafka.
"""
