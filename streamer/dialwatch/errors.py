"""The one kind of failure that a user is expected to mend."""


class UserError(ValueError):
    """An unusable file, setting or cluster. The message is one line that names the cause."""
