"""The periods and bounds of verification requests. The periods are the specification's."""

# A request is ignored if its timestamp is older than this, or further ahead.
OLDEST_REQUEST_SECONDS = 600
CLOCK_SKEW_SECONDS = 300
# A request that the application has not answered lapses this long after it came.
ANSWER_SECONDS = 120
# From our request, or our answer to theirs, to the end.
EXCHANGE_SECONDS = 600
# Telling the other side that it is over is a courtesy, so nobody waits long for it.
FAREWELL_SECONDS = 10

# Others' requests that are open at once. One user cannot take all the places.
OPEN_REQUESTS = 100
OPEN_REQUESTS_PER_USER = 4
# Steps that wait for their turn. An honest peer is at most a ready and a start ahead.
UNREAD_STEPS = 16
# Steps in rooms whose request we have not seen yet: it may be unreadable so far, or ours and still on its way.
EARLY_STEPS = 32
# Verifications that are over. A start that comes late for one must not pass for a new verification of a device.
ENDED_VERIFICATIONS = 100
