"""How verdicts change the model.

A verdict arrives as one of `labels`. Joined to the counts of the moment that it describes, it becomes one of
`examples`. `onset` picks a later moment if the verdict names a fraud's start.

`learner.Learner` stores each example and takes a learning step on it (`lvq`, with its kernels in `steps`). Lines that
have no verdict are learned as normal (`unlabelled`). `thresholds` then finds the score that the operator's rate of
false alerts asks for. After a batch of verdicts, `intruders` and `patterns` teach the prototypes that are shipped.

From time to time, `refresh` fits new roles to a sample of subscribers and tries a codebook built afresh.
"""
