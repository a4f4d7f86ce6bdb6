"""What a signal's handler raises on the user's thread. After one, the same batch must still be to come.

Python runs a handler only as a function starts, as a loop turns, or after a call of a built-in. So assignments and
`del`s with no call between them happen all or not at all, and nothing can come between them and a `return`.
"""

INTERRUPTS = (KeyboardInterrupt, SystemExit)
