"""Who may decide an approval, through the API or through a chat."""

from rondel.core.waits.approval import Approval
from rondel.server.answers import Problem
from rondel.server.auth.caller import Caller

STAFF = ("admin", "approver")


def decider(caller: Caller, approval: Approval, user: str | None) -> str:
    """Who goes on record. Raises a 403 if the decision is not theirs."""
    if approval.approver == "staff":
        if caller.role not in STAFF:
            raise Problem(
                403,
                "This call needs a decision by staff. `rondel keys create --role approver` makes their key.",
            )
        return caller.signature
    # An application speaks for its users. An admin is a person, who must not consent for one by a slip.
    if caller.role == "service":
        user = user or approval.user
    if caller.role == "approver" or user is None or user != approval.user:
        raise Problem(
            403,
            "This call needs the user's own consent. They give it with their own key or token, or your "
            "application passes it on with a service key. An admin key must name them in `user`.",
        )
    return caller.signature_for(user)
