"""What stops a call on the user's thread through no fault of its batch. The same batch must then still be to come.

Python runs a signal's handler only as a function starts, as a loop turns, or after a call of a built-in. So assignments
and `del`s with no call between them happen all or not at all, and nothing can come between them and a `return`.
"""

from headrace.errors import FunctionError

INTERRUPTS = (KeyboardInterrupt, SystemExit)


class WorkerDied(FunctionError):
    """The pipeline stays at the batch that was lost, so that a state that is saved now leaves nothing out."""
