"""Go back and answer differently, fork the conversation, export it, and delete the original."""

import greenroom

with greenroom.Runtime() as rt:
    planner = rt.spawn("planner", llm=lambda prompt: f"Noted: {prompt['messages'][-1]['content']}")
    start = planner.chat("A weekend away.")
    by_train = planner.chat("By train.")
    planner.rewind(start.id)
    planner.chat("By bicycle.")
    for branch in planner.branches():
        print("*" if branch.current else " ", branch.preview)

    thrifty = planner.fork("thrifty", at=by_train.id)
    planner.delete()
    thrifty.chat("On a budget.")
    print(thrifty.export_history())
