"""Workers as Ray actors."""

import os

USERS_HOME = "TIML_USERS_HOME"

# A private Ray starts in an empty home, but credentials for a store are in the user's. Its processes get that back as
# they import this package, which each does before it works.
if USERS_HOME in os.environ:
    os.environ["HOME"] = os.environ.pop(USERS_HOME)
