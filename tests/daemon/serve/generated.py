"""A program on a client that openapi-python-client has generated. It runs in that generator's environment.

python generated.py URL TOKEN
"""

import sys

from client import AuthenticatedClient, models
from client.api.blocks import add_block, get_block, lift_block, list_blocks
from client.api.cases import act, get_case, list_actions, list_calls, list_cases
from client.api.policy import (
    amend_policy,
    get_policy,
    get_policy_version,
    list_policy_versions,
    replace_policy,
    undo_policy,
)

with AuthenticatedClient(*sys.argv[1:], raise_on_unexpected_status=True, httpx_args={"trust_env": False}) as client:
    first = list_cases.sync(client=client, limit=1, state=models.ListCasesState.OPEN)
    second = list_cases.sync(client=client, limit=1, cursor=first.next_)
    assert (first.cases[0].id != second.cases[0].id, second.next_) == (True, None)
    case = get_case.sync(first.cases[0].id, client=client)
    assert len(list_calls.sync(case.id, client=client).calls) == case.calls == 6

    verdict = models.ActionRequest(models.ActionRequestAction.FRAUD, version=case.version)
    assert act.sync(case.id, client=client, body=verdict, idempotency_key="1").case.decision == "fraud"
    verdict.action = models.ActionRequestAction.NORMAL
    assert "marked it as fraud" in act.sync(case.id, client=client, body=verdict).error
    assert [one.author for one in list_actions.sync(case.id, client=client).actions] == ["ops"]

    block = add_block.sync(client=client, body=models.BlockRequest(target=case.name, for_="4h"))
    assert list_blocks.sync(client=client).blocks == [get_block.sync(block.id, client=client)]
    assert lift_block.sync(block.id, client=client).lifted.author == "ops"

    profiles = models.WholePolicyProfiles()
    profiles["shop"] = models.Profile(destinations=["FR"], line_day=20)
    assert replace_policy.sync(client=client, body=models.WholePolicy(profiles=profiles)).version == 1
    amend_policy.sync(client=client, body=models.Amendment.from_dict({"lines": {case.name: "shop"}}))
    assert get_policy.sync(client=client).lines[case.name] == "shop"
    assert case.name not in undo_policy.sync(client=client, body=models.UndoRequest(version=2)).lines
    assert len(list_policy_versions.sync(client=client).versions) == 3
    assert get_policy_version.sync(1, client=client).profiles["shop"].line_day == 20
