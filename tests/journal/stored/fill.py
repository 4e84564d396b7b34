"""Fills the journal of the server at the address given. Run it once for each released schema, and store the result."""

import sys

import decision

with decision.Client(sys.argv[1]) as client:
    called = client.decide("stored", {"gain": 1, "note": "Zoë"}, subject_id="a", account_id="007", request_id="first")
    review = client.decide("stored", {"gain": 10}, subject_id="b", request_id="second")
    client.decide("stored", previous_decision_id=review.id, observed={"good": True})
    blocked = client.decide("stored", {"gain": -1}, subject_id="c", request_id="third")
    client.record_override(blocked.id, "review", "analyst", "an appeal")
    client.record_outcome(called.id, {"paid": 5})
    client.record_outcome(called.id, {"paid": 7.5})
    client.record_event("call", subject_id="d")
