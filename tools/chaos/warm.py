"""What the fork server imports, so that each process that it forks has the modules and the kernels already.

It must open no Kafka client, since those do not survive a fork.
"""

import gc

import dialwatch.cli
import dialwatch.daemon.service
import dialwatch.serve.service  # noqa: F401
from dialwatch import warmup
from dialwatch.cases import casework
from dialwatch.notify import notifier

notifier.SPAN_SECONDS = 2.0  # not a minute, or few faults would meet a notice on its way
notifier.JOINING_SECONDS = 2.0
casework.ABANDONED_MS = 5000  # not 20 s, so that two servers more often carry out one action at once
warmup.warm_worker()
gc.collect()
gc.freeze()
